#pragma once

#include <gloo/transport/unbound_buffer.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "qccl/transport.hpp"

namespace qccl::detail {

/// One send or receive. Gloo counts completions by buffer, so each has a buffer of its own.
struct GlooOperation {
  /// Gloo closes the whole context when a wait times out, so ours never do.
  static constexpr std::chrono::hours forever{24 * 365};

  std::unique_ptr<gloo::transport::UnboundBuffer> buffer;
  int peer;
  bool sends;
  bool done = false;

  /// False means interrupted, and says nothing of whether the operation has finished.
  bool wait(std::chrono::milliseconds timeout = forever) const {
    return sends ? buffer->waitSend(timeout) : buffer->waitRecv(timeout);
  }

  /// Ends the current wait, or else the next. The operation stays posted.
  void interrupt() const { sends ? buffer->abortWaitSend() : buffer->abortWaitRecv(); }
};

/// Gives waits a harmless time limit, by interrupting them from a thread of its own.
class Alarm {
 public:
  /// The longest that a wait lasts. The thread wakes this often anyway, so a wait that is content
  /// with that costs it nothing.
  static constexpr std::chrono::milliseconds period{100};

  Alarm();
  ~Alarm();

  /// Like GlooOperation::wait, but interrupted at `until` or after `period`, whichever is first.
  bool wait(const GlooOperation& operation, Clock::time_point until);

  /// Interrupts every current and later wait.
  void ring_forever();

 private:
  struct Sleeper {
    const GlooOperation* operation;
    Clock::time_point until;
  };
  class Registration;

  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Sleeper> sleepers_;
  Clock::time_point next_;
  bool ringing_ = false;
  std::thread thread_;
};

}  // namespace qccl::detail
