#pragma once

#include <atomic>
#include <exception>
#include <span>

#include "qccl/communicator.hpp"
#include "support/poll.hpp"

namespace qccl::pytorch {

/// How long the waits of one call last. A Config's timeout cannot serve, because PyTorch changes it
/// by group and by call, and because Ctrl-C must end a wait too. It applies to the thread that made
/// it, for as long as it lives.
class ScopedTimeout {
 public:
  /// Much beyond this a deadline would overflow the clock.
  static constexpr std::chrono::milliseconds longest = std::chrono::years(10);

  /// With `overdue`, the core's waits time out only while that is not zero.
  explicit ScopedTimeout(std::chrono::milliseconds timeout,
                         const std::atomic<int>* overdue = nullptr);
  ScopedTimeout(const ScopedTimeout&) = delete;
  ~ScopedTimeout();

  /// Calls `attempt` with near deadlines until it returns true, or returns false at the timeout.
  /// Throws TransportError if a signal handler raises.
  template <class Attempt>
  bool wait(Attempt attempt) {
    const auto deadline = Clock::now() + timeout_;
    while (!attempt(std::min(deadline, Clock::now() + between_signal_checks))) {
      if (Clock::now() >= deadline) return false;
      check_signals();
    }
    return true;
  }

  /// As `wait`, for what can only be asked whether it is `done`.
  template <class Done>
  bool poll(Done done) {
    return wait([&](Clock::time_point deadline) { return detail::poll_until(deadline, done); });
  }

  /// Throws TimeoutError.
  [[noreturn]] void time_out(std::span<const int> silent_ranks) const;

  /// What a signal handler raised, if that ended a wait.
  std::exception_ptr interruption() const { return interruption_; }

  /// Whether this thread is in a signal handler that has interrupted a wait.
  static bool interrupted();

  /// For a host communicator whose waits end when the waiting thread's ScopedTimeout does.
  static Config applied_to(Config config);

 private:
  static constexpr std::chrono::milliseconds between_signal_checks{100};

  static void while_waiting(const Flight& flight, Clock::duration waited);
  void check_signals();

  std::chrono::milliseconds timeout_;
  const std::atomic<int>* overdue_;
  std::exception_ptr interruption_;
  ScopedTimeout* outer_;
};

}  // namespace qccl::pytorch
