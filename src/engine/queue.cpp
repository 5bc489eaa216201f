#include "engine/queue.hpp"

#include <utility>

#include "engine/agreement.hpp"
#include "support/text.hpp"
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
  const std::shared_ptr<Fabric> fabric = progressed.lock();
  return fabric && fabric->transport().progress();
}

bool Job::test() {
  // Peers owe a collective, whereas a program may look now and then for a message that is not due.
  if (!call().point_to_point()) start_clock();
  // A queue finishes its jobs before it goes, so the fabric of an unfinished job is alive.
  if (!done_ && polled_ != nullptr) Queue::poll(*polled_);
  if (!done_) progress();
  if (!done_) return false;
  if (join) std::exchange(join, {})->hold(callers_stream_);
  return true;
}

void Job::await() {
  awaited = true;
  start_clock();
  for (auto pause = progress_period; polled_ == nullptr && !done_;) {
    finished_.sleep_unless([&] { return done_.load(); }, pause);
    if (!done_ && !progress()) pause = std::chrono::hours(1);
  }
  while (!done_) {
    Queue::poll(*polled_);
    if (!done_) std::this_thread::yield();
  }
}

void Job::abandon() {
  if (done_) return;
  const int unwinding = static_cast<int>(std::uncaught_exceptions() > exceptions_);
  waiters_->unwinding += unwinding;
  await();
  waiters_->unwinding -= unwinding;
}

Queue::Queue(Fabric& fabric, std::vector<Member> members, int rank, const Lane::Limits& limits,
             Counters& counters)
    : lane_(fabric, std::move(members), rank, limits), counters_(counters) {}

Queue::~Queue() {
  finish();
  if (worker_.joinable()) worker_.join();
}

void Queue::finish() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  const std::shared_ptr<Job> last = jobs_.empty() ? nullptr : jobs_.back();
  lock.unlock();
  wake_.notify_one();
  if (last) last->abandon();
}

bool Queue::uses_gpu(const Call& call) const {
  const Fabric& fabric = lane_.fabric();
  if (fabric.gpu() == nullptr || call.obstacle != nullptr) return false;
  if (fabric.stream_ordered() == nullptr) return call.on_gpu();
  // There even a call whose tensors are empty enqueues its agreement. The later kinds have none.
  return call.collective < Collective::barrier;
}

const char* Queue::obstacle_to(const Call& call) const {
  return uses_gpu(call) ? lane_.fabric().gpu()->obstacle(call.options.stream) : call.obstacle;
}

Task Queue::perform_on_gpu(const Call& call, Job* job, Outcome& outcome) {
  GpuLane& gpu = lane_.gpu();
  if (job != nullptr) {
    job->call().callers_stream = std::exchange(job->call().options.stream, gpu.side_stream());
    job->fork->hold(gpu.side_stream());
  }
  lane_.capturing = gpu.begin(call.collective, call.options.stream);
  std::exception_ptr error;
  try {
    co_await call.body(lane_, call, outcome);
  } catch (...) {
    error = std::current_exception();
  }
  lane_.capturing = false;
  lane_.join_announced();
  gpu.end(call.options.stream);
  if (job != nullptr) job->join = lane_.fabric().gpu()->mark(call.options.stream);
  if (error) std::rethrow_exception(error);
}

/// Any error but a refusal leaves the ranks out of step, and so closes the fabric. So does a
/// refusal where peers have enqueued their work without waiting for the verdict.
Task Queue::perform(const Call& call, Job* job) {
  const auto fail = [&](const std::exception& error) {
    std::string message = lane_.close(error.what());
    counters_.record_failure(message);
    return message;
  };
  try {
    lane_.collective = call.collective;
    ++lane_.sequence;
    lane_.fabric().check();
    lane_.fabric().refused.store(false, std::memory_order_relaxed);
    lane_.bytes_sent = 0;
    Outcome outcome;
    const Task task =
        uses_gpu(call) ? perform_on_gpu(call, job, outcome) : call.body(lane_, call, outcome);
    co_await task;
    if (call.options.counted) counters_.record(call, outcome, lane_.bytes_sent);
  } catch (const Refusal& refusal) {
    const std::string message = concat(to_string(call.collective), ": ", refusal.what());
    counters_.record_failure(message);
    lane_.fabric().refused = true;
    if (lane_.fabric().stream_ordered() != nullptr) lane_.fabric().fail(message);
    throw ArgumentError(message);
  } catch (const TimeoutError& error) {
    throw TimeoutError(fail(error));
  } catch (const std::exception& error) {
    throw TransportError(fail(error));
  }
}

void Queue::run(Call call) {
  call.obstacle = obstacle_to(call);
  std::unique_lock lock(mutex_);
  if (!jobs_.empty() || borrowed_ || !lane_.fabric().polled.empty()) {
    lock.unlock();
    const std::shared_ptr<Job> job = submit(call);
    job->await();
    job->test();
    if (job->error()) std::rethrow_exception(job->error());
    return;
  }
  borrowed_ = true;
  lane_.waiters->through.store(++made_, std::memory_order_relaxed);
  lock.unlock();

  lane_.polling = false;
  lane_.awaited = nullptr;
  ++lane_.fabric().blocked;
  const Task task = perform(call, nullptr);
  --lane_.fabric().blocked;

  lock.lock();
  borrowed_ = false;
  if (!jobs_.empty()) wake_.notify_one();
  lock.unlock();
  task.await_resume();
}

std::shared_ptr<Job> Queue::submit(const Call& call) {
  Fabric& fabric = lane_.fabric();
  const bool polled = !fabric.traits().concurrent;
  std::unique_lock lock(mutex_);
  auto job = std::make_shared<Job>(call, polled ? &fabric : nullptr, made_ + 1, lane_.waiters);
  job->call().obstacle = obstacle_to(call);
  if (uses_gpu(job->call())) job->fork = fabric.gpu()->mark(call.options.stream);
  ++made_;
  if (polled) {
    if (jobs_.empty()) fabric.polled.push_back(this);
    jobs_.push_back(job);
    if (fabric.stream_ordered() != nullptr) fabric.turns[lane_.wire()].push_back(job.get());
    poll(fabric);
  } else {
    job->progressed = fabric.weak_from_this();
    if (!worker_.joinable()) worker_ = std::thread(&Queue::work, this);
    jobs_.push_back(job);
    lock.unlock();
    wake_.notify_one();
  }
  return job;
}

void Queue::work() {
  std::unique_lock lock(mutex_);
  for (;;) {
    wake_.wait(lock, [&] { return jobs_.empty() ? closing_ : !borrowed_; });
    if (jobs_.empty()) return;
    const std::shared_ptr<Job> job = jobs_.front();
    lock.unlock();
    lane_.awaited = &job->awaited;
    std::exception_ptr error = perform(job->call(), job.get()).error();
    lock.lock();
    jobs_.pop_front();
    job->finish(std::move(error));
  }
}

bool Queue::advance() {
  lane_.polling = true;
  if (polled_task_) lane_.resume();
  std::deque<const Job*>& turns = lane_.fabric().turns[lane_.wire()];
  bool finished = false;
  for (; !jobs_.empty(); jobs_.pop_front()) {
    Job& job = *jobs_.front();
    if (!turns.empty() && turns.front() != &job) break;
    if (!polled_task_) polled_task_.emplace(perform(job.call(), &job));
    if (!polled_task_->done()) break;
    job.finish(polled_task_->error());
    polled_task_.reset();
    if (!turns.empty()) turns.pop_front();
    finished = true;
  }
  return finished;
}

void Queue::poll(Fabric& fabric) {
  // A job that finishes may pass the turn to a queue that has just been polled.
  for (bool finished = true; std::exchange(finished, false);) {
    for (Queue* queue : fabric.polled) finished |= queue->advance();
    std::erase_if(fabric.polled, [](const Queue* queue) { return queue->jobs_.empty(); });
  }
}

void Queue::drain(Fabric& fabric) {
  while (!fabric.polled.empty()) std::shared_ptr(fabric.polled.front()->jobs_.back())->await();
}

}  // namespace qccl::detail
