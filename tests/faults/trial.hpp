#pragma once

// A trial is one job of real processes, in which one rank, the victim, has one fault.

#include <sys/types.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "qccl/transport.hpp"

namespace qccl::faults {

using namespace std::chrono_literals;

enum class Fault : std::uint8_t {
  kill,
  /// Ends the process with status 0, and runs no destructor.
  exit,
  /// Returns early, and destroys its communicator as usual.
  leave,
  exception,
  /// Calls Communicator::abort.
  abort,
  stop,
  /// Stays alive and makes no further call.
  skip,
  /// Takes its network interface down.
  cut,
  /// Is late for several calls, but never by the whole timeout.
  slow,
  /// Leaves once the others need nothing more of it.
  finish,
};

enum class Moment : std::uint8_t {
  set_up,
  before,
  middle,
  /// With collectives, sends and receives pending.
  in_flight,
  tear_down,
  // In the rest, no one is talking to the victim.
  /// The others wait for a rank that is busy.
  busy,
  /// The others keep making calls in a group of their own.
  subgroup,
  /// The others wait to receive from each other.
  third,
};

inline constexpr int max_ranks = 4;

struct Trial {
  Fault fault{};
  Moment moment{};
  std::uint64_t seed = 0;
  int ranks = 0;
  int victim = 0;
  /// Picks the transport's second mode: a shared Gloo context, or MPI_THREAD_FUNNELED.
  bool variant = false;

  /// "kill/middle".
  std::string scenario() const;
  bool harmless() const { return fault == Fault::slow || fault == Fault::finish; }
  bool ends_process() const { return fault == Fault::kill || fault == Fault::exit; }
  /// Whether only a deadline can reveal the fault. A rank that has yet to connect leaves no trace.
  bool silent() const {
    return fault == Fault::stop || fault == Fault::skip || fault == Fault::cut ||
           moment == Moment::set_up;
  }
  /// Any other fault must be noticed without the help of one.
  std::chrono::milliseconds timeout() const {
    return silent() || fault == Fault::slow ? 1500ms : 10min;
  }
};

/// What a rank has been through.
struct Report {
  std::atomic<pid_t> process = 0;
  /// When it began its last call, and when that threw.
  Clock::time_point called, failed;
  std::array<char, 600> error{};
  /// A promise that qccl broke.
  std::array<char, 600> complaint{};
  /// It has made its last call.
  std::atomic<bool> answered = false;
  /// It has destroyed its communicators.
  std::atomic<bool> finished = false;
};

/// The memory that a trial's processes share. They use it only to observe and to wait.
struct Board {
  /// Maps the board in `directory`, where the supervisor has created it.
  static Board& in(const std::filesystem::path& directory);

  /// Whether the flag is set for every rank but the victim, and `spared`.
  bool survivors_have(std::atomic<bool> Report::* flag, int spared = -1) const;

  Trial trial;
  std::atomic<int> arrived = 0, ready = 0;
  std::atomic<Clock::time_point> struck{};
  /// A victim that has been waiting may go on.
  std::atomic<bool> over = false;
  std::array<Report, max_ranks> reports;
};

/// Polls until `done` returns true, or returns false at the deadline.
bool await(const std::function<bool()>& done, Clock::duration limit = 24h);

/// The interface that joins the victim to the others in a trial that cuts it.
inline constexpr const char* wire = "wire";

/// Plays a rank's part, and leaves its report on the board.
void play(Board& board, int rank, const std::function<std::unique_ptr<Transport>()>& connect);

/// How a program starts the ranks of a trial.
struct Launcher {
  /// The commands that start the job, to which the trial's directory is added: one for each rank in
  /// order, or one for them all.
  std::function<std::vector<std::vector<std::string>>(const Trial&)> commands;
  /// Whether a rank's death may end the others, and set-up has no deadline.
  bool is_mpi = false;
};

struct Verdict {
  enum class Kind : std::uint8_t { failed, passed, skipped, gloo_crashed };
  Kind kind = Kind::failed;
  /// The longest that a rank took to throw, after the fault or else after the deadline.
  Clock::duration delay{};
};

/// Runs a trial, and prints what is wrong. Call it in a process of its own: it may change
/// namespace.
Verdict supervise(const Trial& trial, const Launcher& launcher, Clock::duration within);

/// Runs the trials that the arguments select, and returns the exit status.
int run_trials(int argc, char** argv, const Launcher& launcher);

/// The path of this program.
std::string own_program();

}  // namespace qccl::faults
