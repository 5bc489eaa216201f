#include "transport/alarm.hpp"

#include <algorithm>
#include <utility>

namespace qccl::detail {
namespace {

/// An interruption hides a completion, so even a late wait gets this long to find one.
constexpr std::chrono::milliseconds shortest_wait{1};

}  // namespace

Alarm::Sleeper::Sleeper(Alarm& alarm, std::function<void()> interrupt, Clock::time_point until)
    : alarm(alarm), interrupt(std::move(interrupt)) {
  const auto now = Clock::now();
  this->until = std::clamp(until, now + shortest_wait, now + period);
  const std::lock_guard lock(alarm.mutex_);
  if (alarm.ringing_) this->interrupt();
  alarm.sleepers_.push_back(this);
  if (this->until < alarm.next_) alarm.changed_.notify_one();
}

Alarm::Sleeper::~Sleeper() {
  const std::lock_guard lock(alarm.mutex_);
  std::erase(alarm.sleepers_, this);
}

Alarm::Alarm() : thread_([this] { run(); }) {}

Alarm::~Alarm() {
  ring_forever();
  thread_.join();
}

void Alarm::ring_forever() {
  const std::lock_guard lock(mutex_);
  ringing_ = true;
  for (const Sleeper* sleeper : sleepers_) sleeper->interrupt();
  changed_.notify_one();
}

void Alarm::run() {
  std::unique_lock lock(mutex_);
  while (!ringing_) {
    const auto now = Clock::now();
    next_ = now + period;
    for (Sleeper* sleeper : sleepers_) {
      if (sleeper->until <= now) {
        sleeper->interrupt();
        sleeper->until = Clock::time_point::max();
      }
      next_ = std::min(next_, sleeper->until);
    }
    changed_.wait_until(lock, next_);
  }
}

}  // namespace qccl::detail
