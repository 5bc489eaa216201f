#include "cuda/transport/nccl/watchdog.hpp"

#include <atomic>

#include "support/messages.hpp"
#include "support/poll.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto period = 2ms;
// All ranks reach the same verdict, and the first to abort should not hide it from the rest. So it
// lets its vote leave first, and they take a peer's abort for the cause only after a while.
constexpr auto linger = 20ms;
constexpr auto benefit_of_the_doubt = 500ms;
constexpr auto between_looks = 50ms;

}  // namespace

Watchdog::Watchdog(int device, Wires& wires, BallotBox& ballot_box, Failure& failure)
    : wires_(wires),
      ballot_box_(ballot_box),
      failure_(failure),
      listener_(&Watchdog::listen, this, device),
      timekeeper_(&Watchdog::keep_time, this) {}

Watchdog::~Watchdog() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  wake_.notify_all();
  timekeeper_.join();
  listener_.join();
  close_wires();
}

void Watchdog::watch(Pulse& pulse) {
  const std::lock_guard lock(mutex_);
  watched_.push_back({&pulse, Clock::now()});
}

void Watchdog::forget(const Pulse& pulse) {
  const std::lock_guard lock(mutex_);
  watched_.remove_if([&](const Watched& watched) { return watched.pulse == &pulse; });
}

void Watchdog::watch(std::unique_ptr<Neighbours> neighbours) {
  const std::lock_guard lock(mutex_);
  neighbours_ = std::move(neighbours);
}

void Watchdog::report(const std::string& trouble) {
  const IgnoreCaptures relaxed;
  poll_until(Clock::now() + benefit_of_the_doubt,
             [&] { return ballot_box_.collect() || failure_.happened(); });
  failure_.publish(Failure::Kind::error, trouble);
}

void Watchdog::check_aborts() {
  const std::lock_guard lock(mutex_);
  if (!neighbours_) return;
  if (const std::vector<int> ranks = neighbours_->aborted(); !ranks.empty()) {
    failure_.publish(Failure::Kind::error, name_ranks(ranks) + " aborted");
  }
}

Watchdog::Activity Watchdog::check_deadlines() {
  Activity activity{.recent = was_busy_};
  const Clock::duration timeout = wires_.timeout;
  for (auto& [pulse, since] : watched_) {
    const bool busy = std::atomic_ref(pulse->busy).load() != 0;
    const bool started = std::atomic_ref(pulse->started).exchange(0) != 0;
    activity = {activity.busy || busy, activity.recent || busy || started};
    if (started || !busy) {
      since = Clock::now();
    } else if (Clock::now() - since > timeout) {
      const auto milliseconds = std::chrono::duration_cast<std::chrono::milliseconds>(timeout);
      failure_.publish(Failure::Kind::timeout,
                       concat("a call timed out after ", milliseconds.count(), " ms on the GPU, ",
                              "waiting for its peers"));
    }
  }
  was_busy_ = activity.busy;
  return activity;
}

void Watchdog::check_neighbours(Activity activity) {
  if (!neighbours_) return;
  // An abort spoils only calls that it overlaps, and a verdict that is on its way says more.
  const std::vector<int> aborted = neighbours_->aborted();
  exposed_ = !aborted.empty() && (exposed_ || activity.recent);
  if (exposed_ && !ballot_box_.expecting()) {
    return failure_.publish(Failure::Kind::error, name_ranks(aborted) + " aborted");
  }

  // One that has died may have done its part first, so the calls get a while to finish.
  const bool waiting = activity.busy || ballot_box_.expecting() || wires_.busy();
  if (!waiting && !lost_.empty()) next_look_ = Clock::now() + benefit_of_the_doubt;
  if (!waiting || Clock::now() < next_look_) return;
  if (!lost_.empty()) {
    return failure_.publish(Failure::Kind::error, name_ranks(lost_) + " died or aborted");
  }
  lost_ = neighbours_->lost();
  next_look_ = Clock::now() + (lost_.empty() ? between_looks : benefit_of_the_doubt);
}

void Watchdog::listen(int device) {
  try {
    check_cuda(cudaSetDevice(device), "selecting a GPU");
    const IgnoreCaptures relaxed;
    for (bool stopping = false; !stopping && !failure_.happened();) {
      std::unique_lock lock(mutex_);
      stopping = wake_.wait_for(lock, period, [&] { return stopping_; });
      lock.unlock();
      ballot_box_.collect();
      // A peer that has finished may have gone, which is no news to a rank that is leaving too.
      if (stopping) break;
      if (const std::string trouble = wires_.trouble(); !trouble.empty()) report(trouble);
    }
  } catch (const std::exception& error) {
    failure_.publish(Failure::Kind::error, error.what());
  }
}

void Watchdog::keep_time() {
  std::unique_lock lock(mutex_);
  while (!failure_.happened()) {
    if (wake_.wait_for(lock, period, [&] { return stopping_; })) return;
    check_neighbours(check_deadlines());
  }
  lock.unlock();
  close_wires();
}

void Watchdog::close_wires() {
  std::call_once(closing_, [&] {
    if (failure_.happened()) {
      std::this_thread::sleep_for(linger);
      const std::lock_guard lock(mutex_);
      if (neighbours_) neighbours_->abort();
    }
    wires_.close();
  });
}

}  // namespace qccl::detail
