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
  const std::shared_ptr<SharedTransport> alive = shared.lock();
  return alive && alive->transport().progress();
}

bool Job::test() {
  // Peers owe a collective, whereas a program may look now and then for a message that is not due.
  if (!call().point_to_point()) start_clock();
  // A queue finishes its jobs before it goes, so the transport of an unfinished job is alive.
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

Queue::Queue(SharedTransport& shared, std::vector<Member> members, int rank,
             const Team::Limits& limits, Counters& counters)
    : team_(shared, std::move(members), rank, limits), counters_(counters) {}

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
  const SharedTransport& shared = team_.shared();
  if (shared.gpu() == nullptr || call.obstacle != nullptr) return false;
  if (shared.stream_ordered() == nullptr) return call.on_gpu();
  // There even a call whose tensors are empty enqueues its agreement. The later kinds have none.
  return call.collective < Collective::barrier;
}

const char* Queue::obstacle_to(const Call& call) const {
  return uses_gpu(call) ? team_.shared().gpu()->obstacle(call.options.stream) : call.obstacle;
}

Task Queue::perform_on_gpu(CallContext& context, const Call& call, Job* job, Outcome& outcome) {
  GpuEndpoint& gpu = context.team.gpu();
  if (job != nullptr) {
    job->call().callers_stream = std::exchange(job->call().options.stream, gpu.side_stream());
    job->fork->hold(gpu.side_stream());
  }
  context.begin_on(call.options.stream);
  std::exception_ptr error;
  try {
    co_await call.body(context, call, outcome);
  } catch (...) {
    error = std::current_exception();
  }
  context.end_on(call.options.stream);
  if (job != nullptr) job->join = context.team.shared().gpu()->mark(call.options.stream);
  if (error) std::rethrow_exception(error);
}

/// Any error but a refusal leaves the ranks out of step, and so closes the transport. So does a
/// refusal where peers have enqueued their work without waiting for the verdict.
Task Queue::perform(const Call& call, Job* job, CallContext::Runner runner) {
  CallContext context(team_, call.collective, ++begun_, runner);
  const auto fail = [&](const std::exception& error) {
    std::string message = context.close(error.what());
    counters_.record_failure(message);
    return message;
  };
  try {
    team_.shared().check();
    team_.shared().refused.store(false, std::memory_order_relaxed);
    Outcome outcome;
    const Task task = uses_gpu(call) ? perform_on_gpu(context, call, job, outcome)
                                     : call.body(context, call, outcome);
    co_await task;
    if (call.options.counted) {
      counters_.record(call.collective, call.options.format, outcome.logical_bytes,
                       context.take_bytes_sent(), outcome.exact);
    }
  } catch (const Refusal& refusal) {
    const std::string message = concat(to_string(call.collective), ": ", refusal.what());
    counters_.record_failure(message);
    team_.shared().refused = true;
    if (team_.shared().stream_ordered() != nullptr) team_.shared().fail(message);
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
  if (!jobs_.empty() || borrowed_ || !team_.shared().polled.empty()) {
    lock.unlock();
    const std::shared_ptr<Job> job = submit(call);
    job->await();
    job->test();
    if (job->error()) std::rethrow_exception(job->error());
    return;
  }
  borrowed_ = true;
  team_.waiters()->through.store(++made_, std::memory_order_relaxed);
  lock.unlock();

  ++team_.shared().blocked;
  const Task task = perform(call, nullptr, {});
  --team_.shared().blocked;

  lock.lock();
  borrowed_ = false;
  if (!jobs_.empty()) wake_.notify_one();
  lock.unlock();
  task.await_resume();
}

std::shared_ptr<Job> Queue::submit(const Call& call) {
  SharedTransport& shared = team_.shared();
  const bool polled = !shared.traits().concurrent;
  std::unique_lock lock(mutex_);
  auto job = std::make_shared<Job>(call, polled ? &shared : nullptr, made_ + 1, team_.waiters());
  job->call().obstacle = obstacle_to(call);
  if (uses_gpu(job->call())) job->fork = shared.gpu()->mark(call.options.stream);
  job->shared = shared.weak_from_this();
  ++made_;
  if (polled) {
    if (jobs_.empty()) shared.polled.push_back(this);
    jobs_.push_back(job);
    if (shared.stream_ordered() != nullptr) shared.turns[team_.wire()].push_back(job.get());
    poll(shared);
  } else {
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
    std::exception_ptr error = perform(job->call(), job.get(), {.awaited = &job->awaited}).error();
    lock.lock();
    jobs_.pop_front();
    job->finish(std::move(error));
  }
}

bool Queue::advance() {
  if (polled_task_) std::exchange(parked_, {}).resume();
  std::deque<const Job*>& turns = team_.shared().turns[team_.wire()];
  bool finished = false;
  for (; !jobs_.empty(); jobs_.pop_front()) {
    Job& job = *jobs_.front();
    if (!turns.empty() && turns.front() != &job) break;
    if (!polled_task_) polled_task_.emplace(perform(job.call(), &job, {.parked = &parked_}));
    if (!polled_task_->done()) break;
    job.finish(polled_task_->error());
    polled_task_.reset();
    if (!turns.empty()) turns.pop_front();
    finished = true;
  }
  return finished;
}

void Queue::poll(SharedTransport& shared) {
  // A job that finishes may pass the turn to a queue that has just been polled.
  for (bool finished = true; std::exchange(finished, false);) {
    for (Queue* queue : shared.polled) finished |= queue->advance();
    std::erase_if(shared.polled, [](const Queue* queue) { return queue->jobs_.empty(); });
  }
}

void Queue::drain(SharedTransport& shared) {
  while (!shared.polled.empty()) std::shared_ptr(shared.polled.front()->jobs_.back())->await();
}

}  // namespace qccl::detail
