// Asynchronous calls, and barrier.

#include <algorithm>
#include <thread>

#include "harness/probe.hpp"
#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

using enum Collective;

/// Every collective, small and large, exact and lossy, with lists and uneven counts among them.
std::vector<Trial> assorted(Context& ctx, Communicator& comm, std::size_t calls) {
  std::vector<Trial> trials;
  for (std::size_t i = 0; i < calls; ++i) {
    Call call{.collective = collectives[i % 6],
              .bytes = i % 5 < 2 ? large : small,
              .format = i % 4 == 0 ? exact : int8,
              .root = static_cast<int>(i) % ctx.size,
              .in_place = i % 7 < 3,
              .output = i % 5 == 1 ? Layout::list : Layout::dense,
              .seed = i};
    if (has_parts(call.collective) && i % 5 >= 3) {
      call.parts = [](int from, int to) { return static_cast<std::size_t>(from + to) * 50; };
    }
    trials.emplace_back(ctx, comm, call);
  }
  return trials;
}

CASE("requests: many in flight, among blocking calls, waited for in any order") {
  std::vector<Trial> trials = assorted(ctx, ctx.comm(), 30);
  std::vector<Request> requests(trials.size());
  for (std::size_t i = 0; i < trials.size(); ++i) {
    // Ranks differ in which of the calls they block on.
    if ((i + ctx.rank) % 13 == 6) {
      trials[i].run();
    } else {
      requests[i] = trials[i].start();
    }
  }
  const std::size_t step = std::array{29, 7, 1, 13}[ctx.rank % 4];
  for (std::size_t i = 1; i <= requests.size(); ++i) requests[i * step % requests.size()].wait();
  for (const Trial& trial : trials) trial.verify();
}

CASE("requests: calls on one tensor take effect in order") {
  const Tensor data(ctx, DType::float32, Values(large / 4, ctx.rank + 1));
  Request first = ctx.comm().broadcast_async(data, ctx.last(), ctx.with());
  Request second = ctx.comm().all_reduce_async(data, ctx.with({.format = bf16}));
  ctx.comm().all_reduce(data, ctx.with());
  EXPECT(first.test() && second.test());
  expect_values(data.values(), Values(data.count(), ctx.size * ctx.size * ctx.size));
}

/// A link so long that calls overlap, and all of them at once, since none starts before a wait.
Communicator& overlapping(Context& ctx, std::size_t staging_bytes = Config().staging_bytes) {
  Config config = test_config;
  config.staging_bytes = staging_bytes;
  config.round_trip = std::chrono::milliseconds(20);
  config.deferred = true;
  return connect_probed(ctx, config, /*rendezvous=*/true).comm;
}

CASE("requests: calls that overlap have their own verdicts and bits",
     .not_on_nccl = "an error ends the communicator") {
  for (const std::size_t staging_bytes : {1 << 20, 64 << 20}) {
    Communicator& comm = overlapping(ctx, staging_bytes);
    std::vector<Trial> trials = assorted(ctx, comm, 18), alone = assorted(ctx, ctx.comm(), 18);
    Trial bad(ctx, comm, {.collective = broadcast, .count = 8, .root = ctx.rank == 0 ? -1 : 0});
    std::vector<Request> requests, refused;
    for (std::size_t i = 0; i < trials.size(); ++i) {
      if (i % 9 == 0) refused.push_back(bad.start());
      requests.push_back(trials[i].start());
      // A rank that has fewer calls ready cuts the overlap short.
      if (i == 12 && ctx.rank == 1) requests[10].wait();
    }
    for (Request& request : refused) EXPECT(attempt([&] { request.wait(); }).says("root"));
    for (Request& request : requests) request.wait();
    for (std::size_t i = 0; i < trials.size(); ++i) {
      alone[i].run();
      EXPECT(trials[i].verify() == alone[i].verify(), "call ", i);
    }
  }
}

CASE("requests: calls that share memory or error feedback do not overlap") {
  Communicator& comm = overlapping(ctx);
  const std::size_t count = 2 * large / 4;
  const auto ones = [&] { return Tensor(ctx, DType::float32, Values(count, 1)); };
  const Tensor a = ones(), b = ones(), c = ones();
  std::vector<Request> requests;
  requests.push_back(comm.all_reduce_async(a, b, ctx.with()));
  requests.push_back(comm.all_reduce_async(b, c, ctx.with()));  // Reads what the first writes.
  requests.push_back(comm.all_reduce_async(a, b, ctx.with({.op = Op::max})));  // And the reverse.
  requests.push_back(comm.all_reduce_async(b.part(count - 1, 1), ctx.with()));
  requests.clear();
  Values expected(count, 1);
  expected.back() = ctx.size;
  expect_values(b.values(), expected);
  expect_values(c.values(), Values(count, ctx.size * ctx.size));

  const auto with_feedback = [&](Communicator& on) {
    const Tensor input(ctx, DType::float32, noise(DType::float32, count, ctx.rank));
    const Tensor first = ones(), second = ones();
    ErrorFeedback feedback;
    const Options options = ctx.with({.format = int4, .feedback = &feedback});
    Request earlier = on.all_reduce_async(input, first, options);
    if (&on != &comm) earlier.wait();
    on.all_reduce_async(input, second, options).wait();
    return second.bytes();
  };
  EXPECT(with_feedback(comm) == with_feedback(ctx.comm()));

  // The second call reads the residual that the first writes.
  const Tensor residual(ctx, DType::float32, Values(count, 0)), sum = ones();
  a.write(noise(DType::float32, count, ctx.rank));
  ErrorFeedback borrowing({static_cast<float*>(residual.view().data()), count});
  requests.push_back(comm.all_reduce_async(a, ctx.with({.format = int4, .feedback = &borrowing})));
  requests.push_back(comm.all_reduce_async(residual, sum, ctx.with({.op = Op::max})));
  requests.clear();
  comm.all_reduce(residual, ctx.with({.op = Op::max}));
  EXPECT(sum.bytes() == residual.bytes());
}

CASE("requests: sends that overlap arrive in order, each with its own verdict", .min_ranks = 2,
     .not_on_nccl = "an error ends the communicator") {
  Communicator& comm = overlapping(ctx);
  constexpr std::size_t transfers = 12, refused = 5;
  const auto values = [](int from, std::size_t i) {
    return noise(DType::float32, (i % 3 == 0 ? 2 * large : small) / 4, from * transfers + i);
  };
  std::vector<Tensor> sent, received;
  for (std::size_t i = 0; i < transfers; ++i) {
    // The two ends differ in whether they need staging memory, and so in their windows.
    sent.emplace_back(ctx, DType::float32, values(ctx.rank, i),
                      ctx.rank % 2 == 0 ? Layout::strided : Layout::dense);
    received.emplace_back(ctx, DType::float32, sent.back().count() + (i == refused ? 1 : 0));
  }
  std::vector<Request> requests;
  for (std::size_t i = 0; i < transfers; ++i) {
    requests.push_back(comm.send_async(sent[i], ctx.next(), ctx.with()));
    requests.push_back(comm.recv_async(received[i], ctx.previous(), ctx.with()));
  }
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const Outcome outcome = attempt([&] { requests[i].wait(); });
    EXPECT(outcome.kind == (i / 2 == refused ? Thrown::argument : Thrown::nothing),
           outcome.message);
  }
  for (std::size_t i = 0; i < transfers; ++i) {
    if (i != refused) expect_values(received[i].values(), values(ctx.previous(), i));
  }
}

CASE("requests: a failure ends every call that overlaps", .min_ranks = 2,
     .not_on_nccl = "its calls only enqueue work") {
  for (const std::size_t bytes : {std::size_t{100}, 3 * large}) {
    Config config = test_config;
    config.round_trip = std::chrono::milliseconds(20);
    config.deferred = true;
    const auto [comm, probe] = connect_probed(ctx, config);
    std::vector<Trial> trials;
    for (int i = 0; i < 8; ++i) trials.push_back({ctx, comm, {.bytes = large}});
    if (ctx.rank == 0) probe->dies_after_bytes = probe->sent_bytes + bytes;
    std::vector<Request> requests(trials.size());
    std::ranges::transform(trials, requests.begin(), &Trial::start);
    bool broke = false;
    for (std::size_t i = 0; i < trials.size(); ++i) {
      const Outcome outcome = attempt([&] { requests[i].wait(); });
      if (outcome.kind == Thrown::nothing) trials[i].verify();
      broke = outcome.broke();
    }
    EXPECT(broke, "the last call");
  }
}

CASE("requests: test alone finishes a call, and a finished one stays so") {
  Trial trial(ctx, ctx.comm(), {.bytes = 2 * large, .format = int8});
  Request request = trial.start();
  while (!request.test()) std::this_thread::sleep_for(std::chrono::microseconds(100));
  trial.verify();
  Request moved = std::move(request);
  moved.wait();
  EXPECT(moved.test());
  EXPECT(Request().test());
}

CASE("requests: starting one waits for no peer, and a barrier waits for all", .min_ranks = 2) {
  Communicator& comm = ctx.comm();
  for (const int late : {0, ctx.last()}) {
    Request request;
    if (ctx.rank != late) {
      request = comm.barrier_async();
      for (int i = 0; i < 5; ++i) {
        EXPECT(!request.test());
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
    }
    ctx.sync();
    ctx.rank == late ? comm.barrier() : request.wait();
  }
}

CASE("requests: an error comes from its own request, and spares the others",
     .not_on_nccl = "an error ends the communicator") {
  Communicator& comm = ctx.comm();
  Trial before(ctx, comm, {.bytes = large, .format = int8});
  Trial bad(ctx, comm, {.collective = broadcast, .count = 8, .root = ctx.rank == 0 ? -1 : 0});
  Trial after(ctx, comm, {.collective = all_to_all, .count = 8});
  Request first = before.start();
  Request second = bad.start();
  Request third = after.start();
  Request astray = comm.send_async(bad.output(), ctx.size, ctx.with());
  third.wait();
  comm.barrier();
  EXPECT(attempt([&] { second.test(); }).kind == Thrown::argument);
  EXPECT(attempt([&] { second.wait(); }).kind == Thrown::argument);
  EXPECT(attempt([&] { astray.wait(); }).kind == Thrown::argument);
  first.wait();
  before.verify();
  after.verify();
}

CASE("requests: dropping or replacing one waits for it") {
  std::vector<Trial> trials = assorted(ctx, ctx.comm(), 2);
  {
    Request request = trials[0].start();
    request = trials[1].start();
    trials[0].verify();
  }
  trials[1].verify();
}

CASE("requests: dropping one that is refused fails the next call") {
  Communicator& comm = ctx.comm();
  Trial bad(ctx, comm, {.collective = broadcast, .count = 8, .root = -1});
  const Outcome outcome = attempt([&] {
    static_cast<void>(bad.start());
    comm.barrier();
  });
  // A peer's closing may overtake the verdict.
  EXPECT(outcome.broke() && (outcome.says("root") || ctx.size > 1), outcome.message);
}

CASE("requests: a communicator that is moved or destroyed finishes its calls") {
  std::optional<Communicator> comm(std::in_place, ctx.transport(), ctx.placed(test_config));
  std::vector<Trial> trials = assorted(ctx, *comm, 6);
  std::vector<Request> requests(trials.size());
  for (std::size_t i = 0; i < trials.size(); ++i) requests[i] = trials[i].start();
  {
    const Communicator moved = std::move(*comm);
  }
  comm.reset();
  for (Request& request : requests) EXPECT(request.test());
  for (const Trial& trial : trials) trial.verify();
}

}  // namespace
}  // namespace qccl::conformance
