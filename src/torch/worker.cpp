#include "torch/worker.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/thread_name.h>

#include <condition_variable>
#include <deque>
#include <mutex>

#include "support/text.hpp"

namespace qccl::pytorch {

struct Worker::State {
  using Lock = std::unique_lock<std::mutex>;

  bool busy() const { return runner != std::thread::id(); }
  bool on_worker() const { return std::this_thread::get_id() == worker; }

  void run(Job job, Lock& lock) {
    const auto outer = std::exchange(runner, std::this_thread::get_id());
    lock.unlock();
    std::exchange(job, {})();  // Its tensors are released before the lock is taken again.
    lock.lock();
    runner = outer;
    changed.notify_all();
  }

  void run_queued(Lock& lock) {
    while (!jobs.empty()) {
      Job job = std::move(jobs.front());
      jobs.pop_front();
      run(std::move(job), lock);
    }
  }

  void serve() {
    c10::setThreadName("qccl");
    Lock lock(mutex);
    while (!closing) {
      wanted.wait(lock, [&] { return closing || !jobs.empty(); });
      changed.wait(lock, [&] { return !busy(); });
      run_queued(lock);
    }
  }

  std::mutex mutex;
  std::condition_variable wanted, changed;
  std::deque<Job> jobs;
  std::thread::id worker, runner;
  bool closing = false;
};

Worker::Worker() : state_(std::make_shared<State>()) {}

Worker::~Worker() {
  drain(Clock::time_point::max());
  State::Lock lock(state_->mutex);
  state_->closing = true;
  state_->wanted.notify_one();
  lock.unlock();
  if (thread_.joinable()) state_->on_worker() ? thread_.detach() : thread_.join();
}

void Worker::post(Job job, bool waits) {
  State& state = *state_;
  State::Lock lock(state.mutex);
  if (state.on_worker()) {
    // A future's callback has made a call, and may wait for it, as PowerSGD's does.
    state.jobs.push_back(std::move(job));
    return state.run_queued(lock);
  }
  if (state.runner == std::this_thread::get_id()) {
    detail::reject("a signal handler cannot use a group whose call it has interrupted");
  }
  if (waits && !state.busy() && state.jobs.empty()) return state.run(std::move(job), lock);
  lock.unlock();
  enqueue(std::move(job));
}

void Worker::enqueue(Job job) {
  State& state = *state_;
  State::Lock lock(state.mutex);
  if (!thread_.joinable()) {
    thread_ = std::thread([shared = state_] { shared->serve(); });
    state.worker = thread_.get_id();
  }
  state.jobs.push_back(std::move(job));
  lock.unlock();
  state.wanted.notify_one();
}

bool Worker::interrupted() const {
  const State::Lock lock(state_->mutex);
  return state_->runner == std::this_thread::get_id() && !state_->on_worker();
}

bool Worker::drain(Clock::time_point deadline) {
  State& state = *state_;
  State::Lock lock(state.mutex);
  if (!state.on_worker()) {
    return state.changed.wait_until(lock, deadline,
                                    [&] { return state.jobs.empty() && !state.busy(); });
  }
  state.run_queued(lock);
  return true;
}

c10::Stream Worker::side_stream(c10::Device device) {
  if (!side_stream_ || side_stream_->device() != device) {
    side_stream_ = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, true);
  }
  return *side_stream_;
}

}  // namespace qccl::pytorch
