// Memory (C10), and the counters.

#include <algorithm>

#include "harness/probe.hpp"
#include "harness/sample.hpp"
#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

using enum Collective;

CASE("C10: staging stays within its limit, whatever the tensor's size") {
  constexpr std::size_t limit = 1 << 20;
  const auto [comm, probe] =
      connect_probed(ctx, {.timeout = test_config.timeout, .staging_bytes = limit});
  // Strided, so that all of it passes through staging; and ones, which every format holds.
  const std::size_t part = limit / std::min(ctx.size, 4) / ctx.size + 1;
  const Tensor data(ctx, DType::float32, Values(part * ctx.size, 1), Layout::reversed);
  const Tensor mine = data.part(part * ctx.rank, part);
  ctx.sync();
  for (const Format format : {exact, bf16}) {
    const Options options = ctx.with({.format = format});
    comm.all_to_all(data, data, options);
    comm.reduce_scatter(data, mine, options);
    comm.all_gather(mine, data, options);
    comm.broadcast(data, 0, options);
    comm.all_reduce(data, ctx.with({.op = Op::avg, .format = format}));
  }
  expect_values(data.values(), Values(data.count(), ctx.size * ctx.size));
  EXPECT(probe->peak_bytes <= limit, probe->peak_bytes.load());
}

CASE("C10: a staging limit under 1 MiB is refused") {
  auto transport = ctx.transport();
  const Outcome outcome =
      attempt([&] { const Communicator comm(std::move(transport), {.staging_bytes = 1 << 19}); });
  EXPECT(outcome.kind == Thrown::argument && outcome.says("staging_bytes"), outcome.message);
}

CASE("C10: the steady state allocates nothing") {
  const Probed probed = connect_probed(ctx, test_config);
  Communicator& comm = probed.comm;
  std::vector<Trial> trials;
  for (const Collective collective : collectives) {
    trials.push_back({ctx, comm, {.collective = collective, .count = 9}});
    trials.push_back(
        {ctx, comm, {.collective = collective, .bytes = large, .input = Layout::strided}});
    trials.push_back({ctx, comm, {.collective = collective, .bytes = large, .format = int4}});
  }
  const Tensor sent(ctx, DType::float32, Values(large / 4, 1), Layout::strided);
  const Tensor received(ctx, DType::float32, sent.count(), Layout::strided);
  ErrorFeedback feedback;
  const auto step = [&] {
    for (Trial& trial : trials) trial.run();
    trials.back().start().wait();
    comm.all_reduce(sent, received, ctx.with({.format = int8, .feedback = &feedback}));
    if (ctx.size == 1) return;
    Request sending = comm.send_async(sent, ctx.next(), ctx.with());
    comm.recv(received, ctx.previous(), ctx.with());
    sending.wait();
  };
  step();
  step();

  // The heap is that of all ranks that are threads, so none may be elsewhere in the meantime.
  ctx.sync();
  const std::size_t staged = probed.probe->allocations;
  const std::size_t heaped = large_heap_allocations();
  step();
  EXPECT(probed.probe->allocations == staged, probed.probe->allocations - staged, " more");
  EXPECT(large_heap_allocations() == heaped, large_heap_allocations() - heaped, " more");
  ctx.sync();
  for (const Trial& trial : trials) trial.verify();
  EXPECT(large_heap_allocations() > heaped, "the count misses the test's own allocations");
}

Counter counter_of(const Communicator& comm, Collective collective, Format format) {
  const std::vector<Counter> all = comm.stats();
  const auto matches = [&](const Counter& c) {
    return c.collective == collective && c.format == format;
  };
  const bool listed_once = std::ranges::count_if(all, matches) == 1;
  if (!EXPECT(listed_once, to_string(collective), " in ", to_string(format))) return {};
  return *std::ranges::find_if(all, matches);
}

CASE("stats: calls and bytes, by collective and format",
     .not_on_nccl = "the probe cannot see the bytes of NCCL's own reductions") {
  const auto [comm, probe] = connect_probed(ctx, test_config);
  EXPECT(comm.stats().empty());
  std::size_t kinds = 0;
  for (const Collective collective : collectives) {
    for (const Format format : {exact, Format{Encoding::int8, 64}}) {
      const Note note(to_string(collective), " in ", to_string(format));
      const std::size_t before = probe->sent_bytes;
      Trial(ctx, comm, {.collective = collective, .count = 10, .format = format}).run();
      Trial(ctx, comm, {.collective = collective, .count = 9000, .format = format}).start().wait();

      const Counter counter = counter_of(comm, collective, format);
      EXPECT(counter.calls == 2, counter.calls);
      EXPECT(counter.logical_bytes ==
                 bytes_of(DType::float32, 9010) * (has_parts(collective) ? ctx.size : 1),
             counter.logical_bytes);
      EXPECT(counter.wire_bytes == probe->sent_bytes - before, counter.wire_bytes, " and ",
             probe->sent_bytes - before);
      const std::uint64_t too_small = format == exact ? 0 : ctx.size == 1 ? 2 : 1;
      EXPECT(counter.exact.size == too_small && counter.exact.total() == too_small);
      EXPECT(comm.stats().size() == ++kinds);
    }
  }
  comm.reset_stats();
  EXPECT(comm.stats().empty());
  comm.barrier();
  EXPECT(counter_of(comm, barrier, exact).calls == 1);
}

CASE("stats: a call that travels exact is counted by the first reason", .min_ranks = 2) {
  const auto expect_reason = [&](const Call& call, std::uint64_t ExactCalls::* reason) {
    ctx.comm().reset_stats();
    Trial(ctx, ctx.comm(), call).run();
    const ExactCalls counted = counter_of(ctx.comm(), call.collective, call.format).exact;
    EXPECT(reason ? counted.*reason == 1 && counted.total() == 1 : counted.total() == 0,
           to_string(call.dtype), ", ", to_string(call.op), ", ", call.bytes, " bytes");
  };
  expect_reason({.bytes = exact_below_bytes, .format = int8}, nullptr);
  expect_reason({.bytes = exact_below_bytes - 4, .format = int8}, &ExactCalls::size);
  expect_reason({.bytes = small, .op = Op::min, .format = int8}, &ExactCalls::op);
  expect_reason({.dtype = DType::int32, .bytes = small, .op = Op::max, .format = int8},
                &ExactCalls::dtype);
  expect_reason({.dtype = DType::float64, .bytes = large, .format = int8}, &ExactCalls::dtype);
  expect_reason({.dtype = DType::float16, .bytes = large, .format = bf16}, &ExactCalls::dtype);

  const Tensor data(ctx, DType::int32, Values(4, 1));
  const Tensor received(ctx, DType::int32, 4);
  Request sending = ctx.comm().send_async(data, ctx.next(), ctx.with({.format = int8}));
  ctx.comm().recv(received, ctx.previous(), ctx.with({.format = int8}));
  sending.wait();
  for (const Collective collective : {send, recv}) {
    const Counter counter = counter_of(ctx.comm(), collective, int8);
    EXPECT(counter.calls == 1 && counter.logical_bytes == 16, to_string(collective));
    EXPECT(counter.exact.dtype == 1 && counter.exact.total() == 1, to_string(collective));
  }

  ctx.comm().reset_stats();
  ctx.expect_refusal([&] { ctx.comm().broadcast(data, ctx.rank, ctx.with()); });
  for (const Counter& counter : ctx.comm().stats()) EXPECT(counter.calls == 0, "a refused call");
}

CASE("stats: each format keeps to its bits a value", .min_ranks = 2) {
  constexpr std::size_t header = 512;
  const auto [comm, probe] = connect_probed(ctx, {.timeout = test_config.timeout});
  for (std::size_t i = 0; i < formats().size(); ++i) {
    const double bits = double(code_bits(formats()[i])) + (formats()[i] == bf16 ? 0 : 0.25);
    for (const Collective collective : {all_reduce, collectives[1 + i % 5]}) {
      const std::size_t count = collective == all_reduce ? 100000 : 128 * 80;
      const std::size_t before = probe->sent_bytes;
      Trial(ctx, comm, {.collective = collective, .count = count, .format = formats()[i]}).run();
      double sent = 0;
      for (const Values& one : ctx.exchange(Values{double(probe->sent_bytes - before)}))
        sent += one[0];

      // A reduce through owners of shards would send their fp32 sums on to the root.
      const double copies = ctx.last() * (has_parts(collective)      ? ctx.size
                                          : collective == all_reduce ? 2
                                                                     : 1);
      const double payload =
          double(count) / 8 * (copies * bits + (collective == reduce && ctx.size > 2 ? 32 : 0));
      EXPECT(sent <= payload + double(header * ctx.size * ctx.last()), sent, " bytes for ", payload,
             " in ", to_string(collective), " of ", to_string(formats()[i]));
    }
  }
}

CASE("quantized: the wire carries the payload and a small header, within C10", .min_ranks = 2) {
  constexpr std::size_t limit = 1 << 20;
  const Probed probed =
      connect_probed(ctx, {.timeout = test_config.timeout, .staging_bytes = limit});
  Communicator& comm = probed.comm;
  const Probe& probe = *probed.probe;
  // Two ranks each send more than the staging holds, and their blocks' parameters are more too.
  const Shape shape = ctx.size == 2 ? Shape{256, 4500} : Shape{64, 500};
  // Parameters of the last axis that the staging cannot hold are resent with each dequantized
  // chunk.
  const Spec too_wide{DType::int8, {2, 40'000}, 1};
  for (const Spec& spec :
       {Spec{DType::int8, shape}, Spec{DType::int8, shape, 0}, Spec{DType::int8, shape, 1},
        Spec{DType::int8, shape, std::nullopt, 8}, too_wide}) {
    const Note note(spec.describe());
    const Sample sample = sample_of(spec, 0);
    const Held mine(ctx, sample);
    std::vector<Held> outputs;
    for (int rank = 0; rank < ctx.size; ++rank) outputs.emplace_back(ctx, spec);
    const Tensor floats(ctx, DType::float32, spec.count() * ctx.size);

    const auto expect_payload = [&](const char* into, const std::function<void()>& call) {
      comm.reset_stats();
      const std::size_t before = probe.sent_bytes;
      call();
      const std::size_t sent = probe.sent_bytes - before;
      const std::size_t counted = counter_of(comm, all_gather, exact).wire_bytes;
      // NCCL's own collectives, and the votes, do not pass the probe.
      EXPECT(counted == sent || !ctx.world().survives_refusal, into);
      // A kilobyte, or two with a vote, and a little for each chunk.
      const std::size_t header = (ctx.world().survives_refusal ? 1024 : 2048) + spec.bytes() / 500;
      const std::size_t each =
          (counted + counter_of(comm, all_gather, exact).saved_bytes) / ctx.last();
      EXPECT(each >= spec.bytes() && each <= spec.bytes() + header, each, " for ", spec.bytes(),
             into);
    };
    expect_payload(" into views",
                   [&] { comm.all_gather(mine.view(), views_of(outputs), ctx.with()); });
    expect_payload(" into new tensors", [&] { comm.all_gather(mine.view(), ctx.with()); });
    const auto into_floats = [&] { comm.all_gather(mine.view(), floats, ctx.with()); };
    spec.shape == too_wide.shape ? into_floats() : expect_payload(" into floats", into_floats);
    EXPECT(outputs[ctx.next()].bytes() == mine.bytes());
    expect_values(floats.part(spec.count() * ctx.next(), spec.count()).values(),
                  dequantized_sum({sample}, Op::sum, DType::float32));

    // All ranks hold the same, so the mean is that too.
    comm.all_reduce(mine.view(), outputs[0].view(), ctx.with({.op = Op::avg}));
    expect_requantized(outputs[0].read(), dequantized_sum({sample}, Op::sum, DType::float32));
  }
  EXPECT(probe.peak_bytes <= limit, probe.peak_bytes.load());
}

}  // namespace
}  // namespace qccl::conformance
