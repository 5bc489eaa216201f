// Aborting, destroying and moving, and what the errors then say.

#include <latch>
#include <thread>

#include "faults/ranks.hpp"
#include "support/catch.hpp"

namespace qccl::faults {
namespace {

using Errors = std::vector<std::string>;
using Floats = std::vector<float>;

/// Longer than a destructor that has lost its patience waits.
constexpr auto long_while = 1500ms;

struct Mishap {};

TEST_CASE("abort from another thread fails blocked and pending calls, here and on peers") {
  std::latch started(3);
  Errors pending(3);
  const Errors blocked = errors_of(local_transports(3), [&](Communicator& comm) {
    Floats first(4), second(4);
    Request request = comm.recv_async(first, (comm.rank() + 1) % 3);
    started.arrive_and_wait();
    const std::jthread aborter([&] {
      if (comm.rank() == 0) comm.abort();
    });
    pending[comm.rank()] = error_of([&] { request.wait(); });
    comm.recv(second, (comm.rank() + 2) % 3);
  });
  for (const Errors& errors : {pending, blocked}) {
    CHECK_THAT(errors[0], ContainsSubstring("the application called abort"));
    for (const std::string& error : errors) {
      CHECK_THAT(error, ContainsSubstring("TransportError: recv (call 1 of rank"));
    }
  }
}

TEST_CASE("an error names the call, its number and the silent ranks as their group numbers them") {
  const bool dies = GENERATE(false, true);
  std::latch over(1);
  const Errors errors =
      errors_of(local_transports(3),
                [&](Communicator& comm) {
                  // Ranks 2 and 0 become 0 and 1.
                  auto group = comm.split(comm.rank() == 1 ? -1 : 0, -comm.rank());
                  if (!group) return;
                  group->barrier();
                  if (group->rank() == 1) return dies ? void() : over.wait();
                  const std::shared_ptr<void> release(nullptr, [&](void*) { over.count_down(); });
                  Floats data(4);
                  group->all_reduce(data);
                },
                {.timeout = dies ? patient.timeout : 2s});
  CHECK_THAT(
      errors[2],
      ContainsSubstring(dies ? "TransportError: all_reduce (call 2 of rank 0): failed waiting for "
                               "rank 1: rank 0 has closed its transport (as the transport numbers"
                             : "TimeoutError: all_reduce (call 2 of rank 0): timed out after 2000 "
                               "ms waiting for rank 1"));
}

TEST_CASE("an exception does not wait out the timeout of a call in flight") {
  const bool outlives = GENERATE(false, true);
  std::latch unwound(1);
  std::string error;
  errors_of(local_transports(2), [&](Communicator& comm) {
    if (comm.rank() == 1) return unwound.wait();
    Request outer;
    try {
      std::optional<Communicator> doomed;
      if (outlives) outer = doomed.emplace(std::move(comm)).barrier_async();
      const Request inner = outlives ? Request() : comm.barrier_async();
      throw Mishap();
    } catch (const Mishap&) {
      // NOLINTNEXTLINE(bugprone-use-after-move): only if it has not been moved.
      error = error_of([&] { outlives ? outer.wait() : comm.barrier(); });
    }
    unwound.count_down();
  });
  CHECK_THAT(error, ContainsSubstring("a destructor gave up waiting for rank 1"));
}

TEST_CASE("without an exception, destructors wait for a slow peer's collectives and receives") {
  Floats sum(4, 1), received(4);
  const Errors errors = errors_of(local_transports(2), [&](Communicator& comm) {
    Floats data(4, 2);
    if (comm.rank() == 0) {
      const Request reduction = comm.all_reduce_async(sum);
      const Request send = comm.send_async(data, 1);
      return;
    }
    std::this_thread::sleep_for(long_while);
    comm.recv(received, 0);
    comm.all_reduce(data);
  });
  CHECK(errors == Errors(2));
  CHECK(sum == Floats(4, 3));
  CHECK(received == Floats(4, 2));
}

TEST_CASE("a refusal that unwinds a group and its requests leaves the parent usable") {
  const Errors errors = errors_of(local_transports(3), [&](Communicator& comm) {
    Floats odd(4 + comm.rank()), data(1 << 20, 1);
    const std::string error = error_of([&] {
      Communicator group = comm.split(0).value();
      Request refused = group.all_reduce_async(odd);
      const Request good = group.all_reduce_async(data);
      refused.wait();
    });
    comm.all_reduce(data);
    if (data != Floats(data.size(), 9)) throw std::logic_error("a wrong sum after " + error);
  });
  CHECK(errors == Errors(3));
}

TEST_CASE("a rank that throws fails ranks that wait for others, and one that returns does not") {
  const bool throws = GENERATE(false, true);
  const Errors errors = errors_of(local_transports(3), [&](Communicator& comm) {
    Floats data(4);
    comm.barrier();
    if (comm.rank() == 0 && throws) throw ArgumentError("the application's own");
    if (comm.rank() == 0) return;
    if (throws) return comm.recv(data, 3 - comm.rank());
    if (comm.rank() == 1) return comm.recv(data, 2);
    std::this_thread::sleep_for(700ms);
    comm.send(data, 1);
  });
  if (throws) {
    CHECK_THAT(errors[1] + errors[2], ContainsSubstring("rank 0 died or aborted"));
    CHECK_THAT(errors[1], ContainsSubstring("TransportError"));
    CHECK_THAT(errors[2], ContainsSubstring("TransportError"));
  } else {
    CHECK(errors == Errors(3));
  }
}

TEST_CASE("what while_waiting throws ends the wait") {
  std::latch over(1);
  std::string error;
  const auto hook = [](const Flight& flight, Clock::duration waited) {
    if (waited > 1s) throw TimeoutError("tired of " + std::to_string(flight.pending().at(0)));
  };
  errors_of(local_transports(2),
            [&](Communicator& comm) {
              if (comm.rank() == 1) return over.wait();
              error = error_of([&] { comm.barrier(); });
              over.count_down();
            },
            {.timeout = patient.timeout, .while_waiting = hook});
  CHECK(error == "TimeoutError: barrier (call 1 of rank 0): tired of 1");
}

// NOLINTBEGIN(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
TEST_CASE("a communicator that has been moved from says so") {
  Communicator first(std::move(local_transports(1)[0]));
  Communicator second = std::move(first);
  Floats data(4);
  const std::string moved = "ArgumentError: this Communicator has been moved from";
  CHECK(error_of([&] { first.rank(); }) == moved);
  CHECK(error_of([&] { first.all_reduce(data); }) == moved);
  CHECK(error_of([&] { first.barrier_async().wait(); }) == moved);
  CHECK(error_of([&] { first.split(0); }) == moved);
  first.abort();
  first = std::move(second);
  CHECK(error_of([&] { first.all_reduce(data); }).empty());
}
// NOLINTEND(bugprone-use-after-move, clang-analyzer-cplusplus.Move)

}  // namespace
}  // namespace qccl::faults
