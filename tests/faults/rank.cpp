// What the ranks of a trial do.

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <optional>
#include <random>
#include <thread>

#include "faults/exercise.hpp"
#include "faults/trial.hpp"
#include "qccl/error.hpp"
#include "support/text.hpp"

namespace qccl::faults {
namespace {

/// The largest part of a call, which takes several chunks on every transport.
constexpr std::size_t most_floats = 1 << 19;

/// The victim's exception.
struct Mishap {};

class Rank {
 public:
  Rank(Board& board, int rank)
      : board_(board),
        trial_(board.trial),
        report_(board.reports[rank]),
        rank_(rank),
        random_(trial_.seed),
        next_call_(random_()) {}

  void play(const std::function<std::unique_ptr<Transport>()>& connect) {
    gather(board_.arrived);
    try {
      report_.called = Clock::now();
      if (at(Moment::set_up) && is_victim() && !strike_within(4ms)) return;
      Communicator comm(connect(), {.timeout = trial_.timeout()});
      try {
        work(comm);
      } catch (const std::runtime_error& error) {
        record(error);
        if (!is_victim()) check_closed(comm);
      }
      if (trial_.fault == Fault::abort) striker_ = {};
    } catch (const Mishap&) {
      // It has done its work by unwinding.
    } catch (const std::runtime_error& error) {
      record(error);
    }
  }

 private:
  bool at(Moment moment) const { return trial_.moment == moment; }
  bool is_victim() const { return rank_ == trial_.victim; }

  void gather(std::atomic<int>& count) const {
    ++count;
    await([&] { return count == trial_.ranks; });
  }

  void work(Communicator& comm) {
    comm_ = &comm;
    if (trial_.moment >= Moment::busy) return stand_by(comm);
    for (auto calls = random_() % 4; calls > 0; --calls) call(comm);
    if (trial_.fault == Fault::slow) return dawdle(comm);
    if (at(Moment::tear_down)) {
      call(comm);
      if (is_victim()) strike_within(300us);
      return;
    }
    if (at(Moment::in_flight)) return juggle(comm);
    if (is_victim() && at(Moment::before) && !strike()) return;
    if (is_victim() && at(Moment::middle)) strike_within(40ms);
    for (;;) call(comm);
  }

  void call(Communicator& comm) {
    Exercise& exercise = exercises_.emplace_back(comm, next_call_++, most_floats);
    report_.called = Clock::now();
    exercise.run();
    exercise.verify();
    exercises_.pop_back();
  }

  void dawdle(Communicator& comm) {
    for (int calls = 0; calls < 4; ++calls) {
      if (is_victim()) std::this_thread::sleep_for(trial_.timeout() / 3);
      call(comm);
    }
  }

  /// Keeps several calls in flight, beside a send and a recv that no one will match.
  void juggle(Communicator& comm) {
    std::optional<Communicator> idle = comm.split(0);
    std::vector<float> sent(most_floats), received(most_floats);
    Request send, recv;
    // Round a ring of three or more, these two do not meet. So a rank that leaves in good order
    // cannot have them: it would wait for them first.
    if (!is_victim() || trial_.fault != Fault::leave) {
      send = idle->send_async(sent, (rank_ + 1) % trial_.ranks);
      recv = idle->recv_async(received, (rank_ + 1) % trial_.ranks);
    }
    std::list<Exercise> flying;
    for (bool first = true;; first = false) {
      while (flying.size() < 4) flying.emplace_back(comm, next_call_++, most_floats).start();
      if (first && is_victim() && !strike_within(40ms)) return;
      if (first) report_.called = Clock::now();
      flying.front().wait();
      flying.front().verify();
      flying.pop_front();
    }
  }

  void stand_by(Communicator& comm) {
    Communicator group = comm.split(is_victim() ? 1 : 0).value();
    gather(board_.ready);
    if (is_victim()) {
      std::this_thread::sleep_for(up_to(40ms));
      if (strike()) await([&] { return board_.over.load(); });
      return;
    }
    if (at(Moment::busy) && group.rank() == 0) {
      await([&] { return board_.survivors_have(&Report::answered, rank_); });
    }
    if (at(Moment::third)) {
      std::array<float, 4> never{};
      report_.called = Clock::now();
      comm.recv(never, next_survivor());
      throw Broken("a recv that nothing was sent to returned");
    }
    for (int going = 1; going != 0; group.broadcast(std::span(&going, 1), 0)) {
      call(group);
      // Long enough for a departure that was taken for a death to be acted on.
      going = static_cast<int>(!trial_.harmless() || !board_.reports[trial_.victim].finished ||
                               Clock::now() < board_.struck.load() + 700ms);
    }
  }

  int next_survivor() const {
    const int next = (rank_ + 1) % trial_.ranks;
    return next == trial_.victim ? (next + 1) % trial_.ranks : next;
  }

  Clock::duration up_to(std::chrono::microseconds most) { return most * (random_() % 1000) / 1000; }

  /// Commits the fault. Returns false if that means returning from everything.
  bool strike() {
    board_.struck = Clock::now();
    switch (trial_.fault) {
      case Fault::kill:
        return kill(getpid(), SIGKILL) == 0;
      case Fault::stop:
        return kill(getpid(), SIGSTOP) == 0;
      case Fault::exit:
        std::_Exit(0);
      case Fault::exception:
        throw Mishap();
      case Fault::abort:
        comm_->abort();
        return true;
      case Fault::skip:
        await([&] { return board_.over.load(); });
        return false;
      case Fault::cut: {
        // NOLINTNEXTLINE(concurrency-mt-unsafe)
        const int status = std::system(detail::concat("ip link set ", wire, " down").c_str());
        if (status != 0) std::abort();
        board_.struck = Clock::now();
        return true;
      }
      default:
        return false;
    }
  }

  /// Strikes at a random time from another thread, or at once if only this thread can.
  bool strike_within(std::chrono::microseconds time) {
    const Fault fault = trial_.fault;
    if (fault == Fault::leave || fault == Fault::exception || fault == Fault::skip) return strike();
    striker_ = std::jthread([this, delay = up_to(time)] {
      std::this_thread::sleep_for(delay);
      strike();
    });
    return true;
  }

  void record(const std::runtime_error& error) {
    report_.failed = Clock::now();
    std::snprintf(report_.error.data(), report_.error.size(), "%s", error.what());
    report_.answered = true;
    if (dynamic_cast<const TransportError*>(&error) == nullptr &&
        dynamic_cast<const TimeoutError*>(&error) == nullptr) {
      throw Broken("the error is neither a TransportError nor a TimeoutError");
    }
  }

  /// After an error, the tensors are the caller's again and the communicator refuses calls.
  void check_closed(Communicator& comm) {
    constexpr float mark = -7;
    for (Exercise& failed : exercises_) std::ranges::fill(failed.output(), mark);
    // Were this rank to go now, its going might be what tells the others.
    if (!at(Moment::tear_down)) await([&] { return board_.survivors_have(&Report::answered); });
    for (Exercise& failed : exercises_) {
      if (std::ranges::count(failed.output(), mark) == std::ssize(failed.output())) continue;
      throw Broken("an output was written after its call had failed");
    }
    try {
      comm.barrier();
    } catch (const TransportError&) {
      return;
    }
    throw Broken("the communicator took a call after a failure");
  }

  Board& board_;
  const Trial& trial_;
  Report& report_;
  int rank_;
  std::mt19937_64 random_;
  std::uint64_t next_call_;
  Communicator* comm_ = nullptr;
  /// The blocking call that is under way, or that has failed.
  std::list<Exercise> exercises_;
  std::jthread striker_;
};

}  // namespace

void play(Board& board, int rank, const std::function<std::unique_ptr<Transport>()>& connect) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // Not even a supervisor that crashes leaves a rank behind.
  std::signal(SIGPIPE, SIG_DFL);     // Whatever started the test may have ignored it.
  Report& report = board.reports[rank];
  report.process = getpid();
  try {
    Rank(board, rank).play(connect);
  } catch (const std::exception& error) {
    std::snprintf(report.complaint.data(), report.complaint.size(), "%s", error.what());
  }
  report.answered = report.finished = true;
}

}  // namespace qccl::faults
