#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "qccl/transport.hpp"

namespace qccl::detail {

/// Gives Gloo's waits a harmless time limit, by interrupting them from a thread of its own.
class Alarm {
 public:
  /// Gloo closes the whole context when a wait times out, so ours never do.
  static constexpr std::chrono::hours never{24 * 365};
  /// The longest that a wait lasts. The thread wakes this often anyway, so a wait that is content
  /// with that costs it nothing.
  static constexpr std::chrono::milliseconds period{100};

  Alarm();
  ~Alarm();

  /// Returns `operation.wait(never)`, which `operation.interrupt()` ends at `until` or after
  /// `period`, whichever is first.
  template <class Operation>
  bool wait(Operation& operation, Clock::time_point until) {
    Sleeper sleeper(*this, [&operation] { operation.interrupt(); }, until);
    return operation.wait(never);
  }

  /// Interrupts every current and later wait.
  void ring_forever();

 private:
  struct Sleeper {
    Sleeper(Alarm& alarm, std::function<void()> interrupt, Clock::time_point until);
    Sleeper(const Sleeper&) = delete;
    ~Sleeper();

    Alarm& alarm;
    std::function<void()> interrupt;
    Clock::time_point until;
  };

  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Sleeper*> sleepers_;
  Clock::time_point next_;
  bool ringing_ = false;
  std::thread thread_;
};

}  // namespace qccl::detail
