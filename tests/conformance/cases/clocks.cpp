// When the timeout runs: only while the application waits.

#include <thread>

#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

using namespace std::chrono_literals;

constexpr Config brief{.timeout = 1s, .chunk_bytes = test_config.chunk_bytes};
constexpr const char* gpu_waits = "there the GPU waits from the moment that it reaches a call";

CASE("clocks: calls that nobody waits for outlast the timeout", .min_ranks = 2, .max_ranks = 2,
     .not_on_nccl = gpu_waits) {
  Communicator& comm = ctx.connect(brief);
  const Tensor message(ctx, DType::int32, Values(5, ctx.rank));
  Trial early(ctx, comm, {.count = 9});
  Request receiving, reducing;
  if (ctx.rank == 0) {
    receiving = comm.recv_async(message, 1, ctx.with());
    reducing = early.start();
    for (const auto end = Clock::now() + brief.timeout + 300ms; Clock::now() < end;) {
      EXPECT(!receiving.test());
      std::this_thread::sleep_for(10ms);
    }
  }
  ctx.sync();
  ctx.rank == 0 ? receiving.wait() : comm.send(message, 0, ctx.with());
  ctx.rank == 0 ? reducing.wait() : early.run();
  expect_values(message.values(), Values(5, 1));
  early.verify();
}

CASE("clocks: testing a later collective times out the one that holds it up", .min_ranks = 2,
     .max_ranks = 2) {
  Communicator& comm = ctx.connect({.timeout = 150ms});
  ctx.sync();
  if (ctx.rank == 0) {
    Request stuck = comm.barrier_async();
    Request behind = comm.barrier_async();
    const Outcome outcome = attempt([&] {
      while (!behind.test()) std::this_thread::sleep_for(1ms);
    });
    EXPECT(outcome.broke() && outcome.says("timed out"), outcome.message);
    EXPECT(attempt([&] { stuck.wait(); }).kind == Thrown::timeout);
  }
  ctx.sync();
}

CASE("clocks: a receive that leaves its scope waits for a late sender", .min_ranks = 2,
     .max_ranks = 2) {
  Communicator& comm = ctx.comm();
  const Tensor message(ctx, DType::int32, Values(5, ctx.rank));
  if (ctx.rank == 0) {
    const Request dropped = comm.recv_async(message, 1, ctx.with());
  } else {
    std::this_thread::sleep_for(1500ms);
    comm.send(message, 0, ctx.with());
  }
  expect_values(message.values(), Values(5, 1));
}

}  // namespace
}  // namespace qccl::conformance
