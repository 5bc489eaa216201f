// How calls are ordered on streams, and when the host waits.

#include <algorithm>
#include <array>
#include <future>

#include "harness/sample.hpp"
#include "harness/trial.hpp"
#include "rig.hpp"

namespace qccl::conformance {
namespace {

using enum Collective;

constexpr const char* host_takes_part = "the host takes part in every transfer";

CASE("GPU: a call follows its stream's earlier work, and the later work follows it") {
  const Stream stream = ctx.memory().stream();
  for (const bool async : {false, true}) {
    for (const Format format : {exact, bf16}) {
      const Tensor input(ctx, DType::float32, Values(large / 4, ctx.rank + 1));
      const Tensor output(ctx, DType::float32, input.count());
      {
        // Filled, used and freed with no wait on the host.
        const Tensor data(ctx, DType::float32, input.count());
        enqueue_copy(input, data, stream);
        const Options options = ctx.with({.format = format});
        async ? ctx.comm().all_reduce_async(data, options).wait()
              : ctx.comm().all_reduce(data, options);
        enqueue_copy(data, output, stream);
      }
      expect_values(output.values(), Values(input.count(), ctx.size * (ctx.size + 1) / 2.0));
    }
  }
}

CASE("GPU: calls on several streams, the default one too, share staging safely") {
  std::array<GpuMemory, 2> others;
  const std::array streams{others[0].stream(), others[1].stream(), Stream()};
  std::vector<Trial> trials;
  for (std::size_t i = 0; i < 9; ++i) {
    trials.push_back(
        {ctx,
         ctx.comm(),
         {.collective = collectives[i % 6], .bytes = large, .format = int8, .seed = i}});
    trials.back().tamper = [&, i](auto&, auto&, Options& options) {
      options.stream = streams[(i + ctx.rank) % streams.size()];
    };
  }
  for (Trial& trial : trials) trial.run();
  for (const Stream stream : streams) must(cudaStreamSynchronize(detail::cuda_stream(stream)));
  for (const Trial& trial : trials) trial.verify();
}

CASE("GPU: an asynchronous call holds up nothing on the caller's stream", .min_ranks = 2) {
  check(ctx, {.bytes = large, .format = int8});
  Trial trial(ctx, ctx.comm(), {.bytes = large, .format = int8, .seed = 1});
  const Tensor other(ctx, DType::int32, Values(5, 7));
  Request request;
  if (ctx.rank == 0) {
    request = trial.start();
    // The call cannot finish yet, since the peers make theirs after this has.
    expect_values(other.values(), Values(5, 7));
  }
  ctx.sync();
  ctx.rank == 0 ? request.wait() : trial.run();
  trial.verify();
}

CASE("GPU: warm calls wait for nothing", .min_ranks = 2, .only_on_nccl = host_takes_part) {
  Communicator& comm = ctx.connect({.timeout = test_config.timeout});
  std::vector<Trial> trials;
  for (const Collective collective : collectives) {
    trials.push_back({ctx, comm, {.collective = collective, .count = 9}});
    trials.push_back({ctx, comm, {.collective = collective, .bytes = large, .format = int8}});
  }
  const Held codes(ctx, sample_of({DType::int8, {40, 50}, 0}, ctx.rank));
  const Tensor floats(ctx, DType::float32, codes.spec.count());
  const Tensor gradient(ctx, DType::float32, Values(large / 4, 0));
  ErrorFeedback feedback;
  const auto step = [&] {
    for (Trial& trial : trials) trial.run();
    trials.back().start().wait();
    comm.all_reduce(codes.view(), floats, ctx.with());
    comm.all_reduce(gradient, ctx.with({.format = int4, .feedback = &feedback}));
    if (ctx.rank == 0) comm.send(floats, 1, ctx.with());
    if (ctx.rank == 1) comm.recv(floats, 0, ctx.with());
  };
  step();
  comm.synchronize();

  // Rank 0 makes all its calls before its peers make any.
  const std::size_t stalls = count_stalls != nullptr ? count_stalls() : 0;
  if (ctx.rank == 0) step();
  ctx.sync();
  if (ctx.rank != 0) step();
  if (count_stalls != nullptr) EXPECT(count_stalls() == stalls, count_stalls() - stalls, " stalls");
  comm.synchronize();
  for (const Trial& trial : trials) trial.verify();
}

CASE("GPU: a barrier waits for the collectives before it", .min_ranks = 2,
     .only_on_nccl = host_takes_part) {
  const GpuMemory other;
  const Tensor data(ctx, DType::int32, Values(100, 1));
  ctx.comm().all_reduce(data, ctx.with());
  ctx.memory().synchronize();
  ctx.comm().all_reduce(data, {.stream = other.stream()});
  ctx.comm().barrier();
  expect_values(data.values(), Values(100, ctx.size * ctx.size));
}

CASE("GPU: the host may run hundreds of calls ahead", .min_ranks = 2, .max_ranks = 2,
     .only_on_nccl = host_takes_part) {
  // Each has a count of its own, so a vote that is overwritten too soon is a mismatch.
  constexpr std::size_t calls = 600;
  const Tensor data(ctx, DType::int32, Values(calls, ctx.rank == 0 ? 0 : 1));
  const Tensor ones(ctx, DType::int32, Values(calls, 1));
  for (std::size_t count = 1; count <= calls; ++count) {
    const Tensor sum = data.part(0, count);
    ctx.comm().reduce(ctx.rank == 0 ? sum : ones.part(0, count), sum, 0, ctx.with());
  }
  ctx.comm().synchronize();
  Values expected(calls, 1);
  for (std::size_t i = 0; ctx.rank == 0 && i < calls; ++i) expected[i] = double(calls - i);
  expect_values(data.values(), expected);
}

CASE("GPU: groups keep the order of their calls, however late a rank polls", .min_ranks = 2) {
  Communicator twin = ctx.comm().split(0).value();
  const Sample sample = sample_of({DType::int8, {300}}, 0);
  const Held codes(ctx, sample);
  const Tensor floats(ctx, DType::float32, codes.spec.count());
  Trial trial(ctx, twin, {.count = 9});
  // This one learns sizes, so it takes several exchanges.
  Request learning = ctx.comm().broadcast_async(codes.view(), floats, 0, ctx.with());
  ctx.sync();
  if (ctx.rank == 0) static_cast<void>(learning.test());
  trial.run();
  learning.wait();
  trial.verify();
  expect_values(floats.values(), dequantized_sum({sample}, Op::sum, DType::float32));
}

CASE("GPU: results and error feedback outlive a communicator that goes at once", .min_ranks = 2) {
  const Tensor data(ctx, DType::float32, Values(large / 4, 1 + 0x1p-12));
  ErrorFeedback feedback;
  Communicator(ctx.transport(), test_config)
      .all_reduce_async(data, ctx.with({.op = Op::avg, .format = bf16, .feedback = &feedback}))
      .wait();
  expect_values(data.values(), Values(data.count(), 1));
  const std::vector<float> residual = feedback.values();
  EXPECT(std::ranges::count_if(residual, [](float x) { return x > 0; }) == std::ssize(residual));
}

CASE("GPU: a thread keeps its own GPU, and a new one opens no other", .min_ranks = 2) {
  Communicator& comm = ctx.comm();
  const Tensor data(ctx, DType::int32, Values(10, 1));
  const auto device_after_call = [&](bool chooses_first) {
    const auto call = [&] {
      if (chooses_first) must(cudaSetDevice(0));
      comm.all_reduce(data, ctx.with());
      return detail::current_device();
    };
    return std::async(std::launch::async, call).get();
  };
  EXPECT(device_after_call(false) == detail::current_device());
  EXPECT(device_after_call(true) == 0);
  expect_values(data.values(), Values(10, ctx.size * ctx.size));
}

CASE("GPU: staging on the GPU stays within its limit (C10), and is allocated once",
     .min_ranks = 2) {
  constexpr std::size_t limit = 1 << 20;
  Communicator& comm = ctx.connect({.timeout = test_config.timeout, .gpu_staging_bytes = limit});
  // Twice the limit, and strided, so that all of it passes through staging.
  const Tensor data(ctx, DType::float32, Values(limit / 2, 1), Layout::reversed);
  const Tensor passed(ctx, DType::float32, data.count(), Layout::reversed);
  const auto allocated_by = [&](Format format) -> std::size_t {
    const std::size_t before = count_allocated != nullptr ? count_allocated() : 0;
    comm.all_reduce(data, ctx.with({.op = Op::avg, .format = format}));
    Request sending = comm.send_async(data, ctx.next(), ctx.with({.format = format}));
    comm.recv(passed, ctx.previous(), ctx.with({.format = format}));
    sending.wait();
    expect_values(passed.values(), Values(data.count(), 1));
    return count_allocated != nullptr ? count_allocated() - before : 0;
  };
  const std::size_t first = allocated_by(bf16);
  EXPECT(first <= limit && (first > 0) == (count_allocated != nullptr), first, " bytes");
  EXPECT(allocated_by(exact) == 0);
}

}  // namespace
}  // namespace qccl::conformance
