#include "engine/job.hpp"

#include <thread>
#include <utility>

#include "engine/queue.hpp"
#include "transport/common.hpp"

namespace qccl::detail {

void Job::finish(std::exception_ptr error) {
  error_ = std::move(error);
  done_ = true;
  finished_.ring();
}

void Job::start_clock() {
  if (done_) return;
  std::uint64_t through = waiters_->through;
  while (through < number_ && !waiters_->through.compare_exchange_weak(through, number_)) {
  }
}

bool Job::progress() const {
  const std::shared_ptr<SharedTransport> alive = shared.lock();
  return alive && alive->transport().progress();
}

bool Job::test() {
  // Peers owe a collective, whereas a program may look now and then for a message that is not due.
  if (!call().point_to_point()) start_clock();
  // A queue finishes its jobs before it goes, so the transport of an unfinished job is alive.
  if (!done_ && polled_ != nullptr) Queue::poll(*polled_);
  if (!done_ && deferred_by != nullptr) deferred_by->run_through(*this);
  if (!done_) progress();
  if (!done_) return false;
  if (join) std::exchange(join, {})->hold(callers_stream_);
  return true;
}

void Job::await() {
  awaited = true;
  start_clock();
  if (!done_ && deferred_by != nullptr) deferred_by->run_through(*this);
  for (auto pause = progress_period; polled_ == nullptr && !done_;) {
    finished_.sleep_unless([&] { return done_.load(); }, pause);
    if (!done_ && !progress()) pause = std::chrono::hours(1);
  }
  if (done_) return;
  for (auto progressed = Clock::now();;) {
    Queue::poll(*polled_);
    if (done_) return;
    if (const auto now = Clock::now(); now >= progressed + progress_period) {
      progress();
      progressed = now;
    }
    std::this_thread::yield();
  }
}

void Job::abandon() {
  if (done_) return;
  const int unwinding = static_cast<int>(std::uncaught_exceptions() > exceptions_);
  waiters_->unwinding += unwinding;
  await();
  waiters_->unwinding -= unwinding;
}

void Job::escalate(const std::string& error) const {
  const std::shared_ptr<SharedTransport> alive = shared.lock();
  if (alive && std::uncaught_exceptions() <= exceptions_) alive->fail(error);
}

}  // namespace qccl::detail
