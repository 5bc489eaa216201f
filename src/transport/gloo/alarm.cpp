#include "transport/gloo/alarm.hpp"

#include <algorithm>

namespace qccl::detail {
namespace {

/// An interruption hides a completion, so even a late wait gets this long to find one.
constexpr std::chrono::milliseconds shortest_wait{1};

}  // namespace

class Alarm::Registration {
 public:
  Registration(Alarm& alarm, const Sleeper& sleeper)
      : alarm_(alarm), operation_(sleeper.operation) {
    const std::lock_guard lock(alarm_.mutex_);
    if (alarm_.ringing_) operation_->interrupt();
    alarm_.sleepers_.push_back(sleeper);
    if (sleeper.until < alarm_.next_) alarm_.changed_.notify_one();
  }
  Registration(const Registration&) = delete;

  ~Registration() {
    const std::lock_guard lock(alarm_.mutex_);
    std::erase_if(alarm_.sleepers_, [&](const Sleeper& s) { return s.operation == operation_; });
  }

 private:
  Alarm& alarm_;
  const GlooOperation* operation_;
};

Alarm::Alarm() : thread_([this] { run(); }) {}

Alarm::~Alarm() {
  ring_forever();
  thread_.join();
}

bool Alarm::wait(const GlooOperation& operation, Clock::time_point until) {
  const auto now = Clock::now();
  const Registration registration(
      *this, {&operation, std::clamp(until, now + shortest_wait, now + period)});
  return operation.wait();
}

void Alarm::ring_forever() {
  const std::lock_guard lock(mutex_);
  ringing_ = true;
  for (const Sleeper& sleeper : sleepers_) sleeper.operation->interrupt();
  changed_.notify_one();
}

void Alarm::run() {
  std::unique_lock lock(mutex_);
  while (!ringing_) {
    const auto now = Clock::now();
    next_ = now + period;
    for (Sleeper& sleeper : sleepers_) {
      if (sleeper.until <= now) {
        sleeper.operation->interrupt();
        sleeper.until = Clock::time_point::max();
      }
      next_ = std::min(next_, sleeper.until);
    }
    changed_.wait_until(lock, next_);
  }
}

}  // namespace qccl::detail
