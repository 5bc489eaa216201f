#include "torch/worker.hpp"

#include <c10/util/thread_name.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "support/linger.hpp"
#include "support/text.hpp"

namespace qccl::pytorch {

struct Worker::State {
  using Lock = std::unique_lock<std::mutex>;

  bool busy() const { return runner != std::thread::id(); }
  bool on_worker() const { return std::this_thread::get_id() == worker.load(); }

  void run(Job job, Lock& lock) {
    const auto outer = std::exchange(runner, std::this_thread::get_id());
    const bool outer_turn = std::exchange(holding_turn, false);
    lock.unlock();
    std::exchange(job, {})();  // Its tensors are released before the lock is taken again.
    lock.lock();
    runner = outer;
    holding_turn = outer_turn;
    changed.notify_all();
  }

  void run_next(Lock& lock) {
    Job job = std::move(jobs.front().job);
    jobs.pop_front();
    started -= started > 0 ? 1 : 0;
    run(std::move(job), lock);
  }

  void run_queued(Lock& lock) {
    while (!jobs.empty()) run_next(lock);
  }

  void start_early(Lock& lock) {
    if (started == 0 && jobs.front().start)
      detail::linger(lock, round_trip, [&] { return jobs.size(); });
    for (; started < jobs.size() && jobs[started].start; ++started) {
      Start start = std::exchange(jobs[started].start, {});
      lock.unlock();
      const bool could = std::exchange(start, {})();
      lock.lock();
      if (!could) return;
    }
  }

  void serve() {
    c10::setThreadName("qccl");
    Lock lock(mutex);
    while (!closing) {
      wanted.wait(lock, [&] { return closing || !jobs.empty(); });
      changed.wait(lock, [&] { return !busy(); });
      while (!jobs.empty()) {
        start_early(lock);
        run_next(lock);
      }
    }
  }

  struct Queued {
    Job job;
    Start start;
  };

  std::chrono::microseconds round_trip;
  std::mutex mutex;
  std::condition_variable wanted, changed;
  std::deque<Queued> jobs;
  /// How many of those, from the first on, have been started.
  std::size_t started = 0;
  std::atomic<std::thread::id> worker;
  std::thread::id runner;
  /// Only the runner uses it.
  bool holding_turn = false;
  bool closing = false;
};

Worker::Worker(std::chrono::microseconds round_trip) : state_(std::make_shared<State>()) {
  state_->round_trip = round_trip;
}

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
    if (state.holding_turn) return state.run(std::move(job), lock);
    state.jobs.push_back({std::move(job)});
    return state.run_queued(lock);
  }
  if (state.runner == std::this_thread::get_id()) {
    detail::reject("a group cannot be used from inside one of its own blocking calls");
  }
  if (waits && !state.busy() && state.jobs.empty()) return state.run(std::move(job), lock);
  lock.unlock();
  enqueue(std::move(job));
}

void Worker::post(Job job, Start start) {
  is_this_thread() || interrupted() ? post(std::move(job), false)
                                    : enqueue(std::move(job), std::move(start));
}

void Worker::hold_turn(const std::function<void()>& part) {
  state_->holding_turn = true;
  part();
  state_->holding_turn = false;
}

void Worker::enqueue(Job job, Start start) {
  State& state = *state_;
  State::Lock lock(state.mutex);
  if (!thread_.joinable()) {
    thread_ = std::thread([shared = state_] { shared->serve(); });
    state.worker = thread_.get_id();
  }
  state.jobs.push_back({std::move(job), std::move(start)});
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

bool Worker::is_this_thread() const { return state_->on_worker(); }

void Worker::run_until(const std::function<bool()>& done) {
  State::Lock lock(state_->mutex);
  while (!state_->jobs.empty() && !done()) state_->run_next(lock);
}

}  // namespace qccl::pytorch
