// CUDA graphs.

#include <array>

#include "harness/sample.hpp"
#include "harness/trial.hpp"
#include "rig.hpp"

namespace qccl::conformance {
namespace {

constexpr const char* needs_capture = "only NCCL calls can be captured";

/// Makes the first calls of each kind, which a capture would refuse.
void warm_up(Context& ctx) {
  check_usable(ctx);
  check(ctx, {.bytes = large, .format = int8});
}

CASE("GPU: every collective replays, blocking or not", .only_on_nccl = needs_capture) {
  const Stream stream = ctx.memory().stream();
  std::vector<Trial> trials;
  for (const Collective collective : collectives) {
    for (const Format format : {exact, int8}) {
      trials.push_back({ctx,
                        ctx.comm(),
                        {.collective = collective,
                         .bytes = large,
                         .format = format,
                         .output = trials.size() % 3 == 0 ? Layout::list : Layout::dense}});
    }
  }
  std::vector<Bytes> blank(trials.size());
  for (std::size_t i = 0; i < trials.size(); ++i) blank[i] = trials[i].output().bytes();
  for (Trial& trial : trials) trial.run();

  const Graph graph(stream, [&] {
    std::vector<Request> requests;
    for (std::size_t i = 0; i < trials.size(); ++i) {
      i % 4 == 1 ? requests.push_back(trials[i].start()) : trials[i].run();
    }
  });
  for (int replay = 0; replay < 2; ++replay) {
    for (std::size_t i = 0; i < trials.size(); ++i) trials[i].output().write_bytes(blank[i]);
    graph.launch(stream);
    for (const Trial& trial : trials) trial.verify();
  }
  ctx.comm().synchronize();
}

CASE("GPU: quantized calls, sends and error feedback replay on fresh values", .min_ranks = 2,
     .only_on_nccl = needs_capture) {
  const Stream stream = ctx.memory().stream();
  const Spec spec{DType::int8, {30, 400}, 0};
  const Held mine(ctx, sample_of(spec, ctx.rank));
  const Tensor sum(ctx, DType::float32, spec.count());
  const Tensor passed(ctx, DType::float32, spec.count());
  const Tensor mean(ctx, DType::float32, spec.count());
  ErrorFeedback feedback;
  const auto calls = [&](ErrorFeedback& state) {
    ctx.comm().all_reduce(mine.view(), sum, ctx.with());
    Request sending = ctx.comm().send_async(sum, ctx.next(), ctx.with());
    ctx.comm().recv(passed, ctx.previous(), ctx.with());
    sending.wait();
    ctx.comm().all_reduce(sum, mean, ctx.with({.op = Op::avg, .format = int4, .feedback = &state}));
  };
  ErrorFeedback eager;
  calls(feedback);
  calls(eager);
  const Graph graph(stream, [&] { calls(feedback); });

  for (int replay = 1; replay <= 2; ++replay) {
    std::vector<Sample> samples(static_cast<std::size_t>(ctx.size));
    for (int rank = 0; rank < ctx.size; ++rank) samples[rank] = sample_of(spec, 64 * replay + rank);
    mine.write(samples[ctx.rank]);
    graph.launch(stream);
    expect_values(passed.values(), dequantized_sum(samples, Op::sum, DType::float32));
    const Bytes replayed = mean.bytes();
    calls(eager);
    EXPECT(mean.bytes() == replayed && feedback.values() == eager.values());
  }
}

CASE("GPU: an equalizer's scales follow the values of each replay", .min_ranks = 2,
     .only_on_nccl = needs_capture) {
  constexpr std::size_t side = 128;
  const Stream stream = ctx.memory().stream();
  const Tensor data(ctx, DType::float32, Values(side * side + 5, 1));
  const std::array list{data.alias(0, {side, side}).view(), data.alias(side * side, {5}).view()};
  Equalizer equalizer;
  const Options options = ctx.with({.op = Op::avg, .format = int8, .equalizer = &equalizer});
  for (int call = 0; call < 3; ++call) ctx.comm().all_reduce(list, options);
  const Graph graph(stream, [&] { ctx.comm().all_reduce(list, options); });
  Values values(data.count(), 1);
  for (std::size_t i = 0; i < values.size(); i += side) values[i] = 1e4;
  for (int replay = 0; replay < 3; ++replay) {
    data.write(values);
    graph.launch(stream);
  }
  Expected expected;
  for (const double value : values) expected.push_back({value, value * 0.01});
  expect_values(data.values(), expected);
  ctx.comm().synchronize();
}

CASE("GPU: error feedback in the caller's memory can be captured", .only_on_nccl = needs_capture) {
  const Stream stream = ctx.memory().stream();
  const Tensor data(ctx, DType::float32, Values(100, 1));
  const Tensor residual(ctx, DType::float32, Values(100, 2));
  ErrorFeedback feedback({static_cast<float*>(residual.view().data()), residual.count()});
  warm_up(ctx);
  const Graph graph(stream,
                    [&] { ctx.comm().all_reduce(data, ctx.with({.feedback = &feedback})); });
  graph.launch(stream);
  expect_values(data.values(), Values(100, 3.0 * ctx.size));
  expect_values(residual.values(), Values(100, 0));
  ctx.comm().synchronize();
}

CASE("GPU: replays of two sizes and eager calls on three streams leave nothing stale",
     .min_ranks = 2, .only_on_nccl = needs_capture) {
  Communicator& comm = ctx.connect({.timeout = test_config.timeout});
  constexpr std::array<std::size_t, 3> counts{3, exact_below_bytes / 4, large / 4};
  std::array<GpuMemory, 3> queues;
  std::vector<Tensor> tensors;
  for (const std::size_t count : counts)
    tensors.emplace_back(ctx, DType::float32, Values(count, 0));
  const auto call = [&](std::size_t i) {
    comm.all_reduce(tensors[i], {.format = bf16, .stream = queues[i].stream()});
  };
  call(0);
  call(2);
  const std::array graphs{Graph(queues[0].stream(), [&] { call(0); }),
                          Graph(queues[1].stream(), [&] { call(1); })};
  queues[2].synchronize();

  // A thousand replays at two ranks.
  for (int round = 0; round < (ctx.size == 2 ? 500 : 20); ++round) {
    // Whole numbers whose sums bf16 holds.
    const int value = round % 31 - 15;
    for (const Tensor& data : tensors) data.write(Values(data.count(), value + ctx.rank));
    for (std::size_t turn = 0; turn < 3; ++turn) {
      const std::size_t i = (round + turn) % 3;
      i < graphs.size() ? graphs[i].launch(queues[i].stream()) : call(i);
    }
    for (GpuMemory& queue : queues) queue.synchronize();
    const Note note("round ", round);
    for (const Tensor& data : tensors) {
      expect_values(data.values(), Values(data.count(), ctx.size * (value + ctx.last() / 2.0)));
    }
  }
  comm.synchronize();
}

CASE("GPU: a graph's ballots are freed with it, and others' stay", .min_ranks = 2, .max_ranks = 2,
     .only_on_nccl = needs_capture) {
  const Stream stream = ctx.memory().stream();
  const Tensor data(ctx, DType::int32, Values(400, ctx.rank));
  const auto capture = [&](std::size_t calls) {
    return Graph(stream, [&] {
      for (std::size_t i = 0; i < calls; ++i) ctx.comm().broadcast(data.part(0, i), 1, ctx.with());
    });
  };
  check_usable(ctx);
  // More calls than there are ballots at first.
  const Graph kept = capture(300);
  for (int i = 0; i < 3; ++i) capture(100);
  kept.launch(stream);
  ctx.comm().synchronize();
  expect_values(data.part(0, 299).values(), Values(299, 1));
}

CASE("GPU: a call that would wait or allocate is refused under capture", .min_ranks = 2,
     .only_on_nccl = needs_capture) {
  const Held mine(ctx, sample_of({DType::int8, {100}}, ctx.rank));
  const Tensor data(ctx, DType::float32, Values(100, 1));
  ErrorFeedback fresh;
  const auto refuse = [&](const std::function<void()>& call, const char* words) {
    ctx.comm();
    ctx.expect_refusal([&] { Graph(ctx.memory().stream(), call); }, {words, "CUDA graph"});
  };
  refuse([&] { ctx.comm().all_reduce(data, ctx.with()); }, "the first call");
  check_usable(ctx);
  const Tensor longer(ctx, DType::float32, Values(large / 4, 1));
  refuse([&] { ctx.comm().all_reduce(longer, ctx.with({.format = int8})); }, "the first call");
  warm_up(ctx);
  refuse([&] { ctx.comm().all_gather(mine.view(), ctx.with()); }, "learns sizes");
  warm_up(ctx);
  refuse([&] { ctx.comm().all_reduce(data, ctx.with({.feedback = &fresh})); }, "error feedback");
  warm_up(ctx);
  refuse(
      [&] {
        ctx.comm().all_reduce(data, ctx.with());
        ctx.comm().barrier();
      },
      "waits for its peers");
}

CASE("GPU: over a host transport, one rank's capture is refused on all", .min_ranks = 2,
     .not_on_nccl = "its calls can be captured") {
  const Tensor data(ctx, DType::float32, Values(100, 1));
  const auto call = [&] { ctx.comm().all_reduce_async(data, ctx.with()).wait(); };
  call();
  ctx.memory().synchronize();
  ctx.sync();
  ctx.expect_refusal(
      [&] {
        // Peers may share the process, where a capture forbids them much, so they pass no memory.
        if (ctx.rank != 0) return ctx.comm().all_reduce(TensorView());
        Graph(ctx.memory().stream(), call);
      },
      {"rank 0", "CUDA graph"});
  ctx.sync();
  check_usable(ctx);
}

}  // namespace
}  // namespace qccl::conformance
