// Peers that are stuck or dead: C9.

#include <algorithm>
#include <thread>

#include "harness/probe.hpp"
#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

using enum Collective;

using namespace std::chrono_literals;

constexpr Config impatient{.timeout = 150ms, .chunk_bytes = test_config.chunk_bytes};
/// For calls that must succeed before the one that fails, on a busy machine too.
constexpr Config less_impatient{.timeout = 1s, .chunk_bytes = test_config.chunk_bytes};

/// Expects the call, and its work on the stream, to fail by about the deadline.
Outcome expect_failure(Context& ctx, Communicator& comm, const Config& config,
                       const std::function<void()>& call) {
  const auto start = Clock::now();
  Outcome outcome = attempt([&] {
    call();
    if (ctx.world().survives_refusal) return;
    comm.synchronize();
    comm.barrier();
  });
  const auto elapsed = Clock::now() - start;
  EXPECT(outcome.broke(), "got \"", outcome.message, "\"");
  EXPECT(elapsed < config.timeout + 5s);
  EXPECT(outcome.kind != Thrown::timeout || elapsed >= config.timeout, "it gave up early");
  return outcome;
}

void expect_unusable(Context& ctx, Communicator& comm) {
  const Tensor data(ctx, DType::float32, Values(3, 1));
  EXPECT(attempt([&] { comm.barrier(); }).broke());
  EXPECT(attempt([&] { comm.all_reduce(data, ctx.with()); }).broke());
  EXPECT(attempt([&] { comm.split(0); }).broke());
  EXPECT(attempt([&] { comm.send(data, (comm.rank() + 1) % comm.size(), ctx.with()); }).broke());
  Request request = comm.all_reduce_async(data, ctx.with());
  EXPECT(attempt([&] { request.wait(); }).broke());
}

/// All ranks but the last make the call. The first to give up may fail the others' transports.
void skip_on_last_rank(Context& ctx, const Call& call, bool async) {
  Communicator& comm = ctx.connect(impatient);
  Trial trial(ctx, comm, call);
  ctx.sync();
  Outcome outcome;
  if (ctx.rank != ctx.last()) {
    outcome =
        expect_failure(ctx, comm, impatient, [&] { async ? trial.start().wait() : trial.run(); });
    expect_unusable(ctx, comm);
  }
  // NCCL does not tell which peer a kernel is waiting for.
  const bool blames_it = outcome.kind == Thrown::timeout &&
                         (outcome.says(concat(ctx.last())) || !ctx.world().survives_refusal);
  const auto verdicts = ctx.exchange(std::string(blames_it ? "timed out" : ""));
  EXPECT(std::ranges::count(verdicts, "timed out") > 0, "here: \"", outcome.message, "\"");

  // The late rank may find what it needs for the call that it skipped, but for no other.
  if (ctx.rank != ctx.last()) return;
  expect_failure(ctx, comm, impatient, [&] {
    trial.run();
    comm.barrier();
  });
  expect_unusable(ctx, comm);
}

CASE("C9: a rank that skips a call", .min_ranks = 2) {
  // Each world size takes another collective, since every call costs a whole deadline.
  const Collective other = collectives[1 + ctx.size % 5];
  skip_on_last_rank(ctx, {.count = 8}, ctx.size % 2 == 0);
  skip_on_last_rank(ctx, {.collective = other, .bytes = large, .format = int8}, ctx.size % 2 == 1);
  check_usable(ctx);
}

CASE("C9: a send or recv without its partner", .min_ranks = 2, .max_ranks = 3) {
  Communicator& comm = ctx.connect(impatient);
  const Tensor data(ctx, DType::float32, Values(5, 1));
  ctx.sync();
  if (ctx.rank == 0) {
    const Outcome outcome = expect_failure(ctx, comm, impatient, [&] {
      ctx.size == 2 ? comm.send(data, 1, ctx.with()) : comm.recv(data, 1, ctx.with());
    });
    EXPECT(outcome.kind == Thrown::timeout, outcome.message);
    expect_unusable(ctx, comm);
  }
  ctx.sync();
}

CASE("C9: a rank that dies in the middle of a call, with more calls queued", .min_ranks = 2) {
  const Probed probed = connect_probed(ctx, impatient);
  Communicator& comm = probed.comm;
  // NCCL has no reduction of this dtype, which would go around the probe.
  Trial dying(ctx, comm, {.dtype = DType::int16, .bytes = 4 * large});
  Trial queued(ctx, comm, {.collective = all_gather, .count = 3});
  if (ctx.rank == ctx.last()) probed.probe->dies_after_bytes = large;
  ctx.sync();
  Request second;
  expect_failure(ctx, comm, impatient, [&] {
    Request first = dying.start();
    second = queued.start();
    first.wait();
  });
  EXPECT(attempt([&] { second.wait(); }).broke() || !ctx.world().survives_refusal);
  expect_unusable(ctx, comm);

  // The tensors are the caller's again, whatever is still on its way.
  const Values reused(dying.output().count(), 7);
  dying.output().write(reused);
  ctx.sync();
  check_usable(ctx);
  expect_values(dying.output().values(), reused);
}

CASE("C9: a failure spreads to the parent and to its other groups", .min_ranks = 2,
     .max_ranks = 2) {
  Communicator& parent = ctx.connect(less_impatient);
  ctx.sync();
  Communicator group = parent.split(0).value();
  Communicator sibling = parent.split(0).value();
  if (ctx.rank == 0) {
    expect_failure(ctx, group, less_impatient, [&] { group.barrier(); });
    const auto start = Clock::now();
    expect_unusable(ctx, parent);
    expect_unusable(ctx, sibling);
    EXPECT(Clock::now() - start < less_impatient.timeout,
           "they waited for a deadline of their own");
  }
  ctx.sync();
}

CASE("C9: abort fails the calls of every rank, long before their deadline", .min_ranks = 2) {
  Communicator& comm = ctx.comm();
  Trial trial(ctx, comm, {.bytes = large});
  ctx.sync();
  if (ctx.rank == ctx.last()) std::thread([&] { comm.abort(); }).join();
  const Outcome outcome = expect_failure(ctx, comm, impatient, [&] { trial.run(); });
  EXPECT(outcome.kind == Thrown::transport, outcome.message);
  expect_unusable(ctx, comm);
}

CASE("C9: a slow rank, and an idle spell, are no failure", .min_ranks = 3, .max_ranks = 3) {
  Communicator& comm = ctx.connect(less_impatient);
  std::this_thread::sleep_for(less_impatient.timeout + 50ms);
  ctx.sync();
  if (ctx.rank == 1) std::this_thread::sleep_for(100ms);
  check(ctx, comm, {.bytes = large, .format = int8});
}

}  // namespace
}  // namespace qccl::conformance
