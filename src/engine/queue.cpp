#include "engine/queue.hpp"

#include <algorithm>
#include <utility>

#include "engine/agreement.hpp"
#include "engine/followers.hpp"
#include "support/linger.hpp"
#include "support/text.hpp"

namespace qccl::detail {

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
Task Queue::perform(CallContext& context, const Call& call, Job* job) {
  const auto fail = [&](const std::exception& error) {
    std::string message = context.close(error.what());
    counters_.record_failure(message);
    return message;
  };
  try {
    team_.shared().check();
    team_.shared().refused.store(false, std::memory_order_relaxed);
    const Clock::time_point start = Clock::now();
    Outcome outcome;
    const Task task = uses_gpu(call) ? perform_on_gpu(context, call, job, outcome)
                                     : call.body(context, call, outcome);
    co_await task;
    if (call.options.counted) {
      counters_.record(call.collective, call.options.format, outcome.logical_bytes,
                       context.take_bytes_sent(), outcome.exact, context.take_bytes_saved(),
                       Clock::now() - start);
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

/// The first job and, if it has yet to begin, those that might overlap it.
std::vector<Job*> Queue::ready_jobs() const {
  const bool leads = running_.empty() && team_.link().networked;
  std::vector<Job*> ready(leads ? std::min(jobs_.size(), 1 + most_followers) : 1);
  for (std::size_t i = 0; i < ready.size(); ++i) ready[i] = jobs_[i].get();
  return ready;
}

/// Ends when the first job does, with its error. The jobs that overlap it may then be under way.
Task Queue::perform_first(std::vector<Job*> ready, CallContext::Runner runner) {
  const auto begin = [&](Job& job) -> Running& {
    if (runner.awaited != nullptr) runner.awaited = &job.awaited;
    return running_.emplace_back(*this, job, runner);
  };
  const bool leads = running_.empty();
  if (leads) {
    const std::size_t followers = count_followers(team_, ready);
    if (followers > 0) runner.overlap = &overlap_.emplace();
    Running& leader = begin(*ready[0]);
    leader.context.followers = followers;
    leader.task.emplace(perform(leader.context, ready[0]->call(), ready[0]));
  }

  CallContext& first = running_.front().context;
  const Task task = std::move(*running_.front().task);
  while (first.overlap() != nullptr && !task.done()) {
    co_await overlap_->step(first);
    const std::size_t followers = std::exchange(first.agreed_followers, 0);
    for (std::size_t i = 0; i < followers; ++i) {
      Job& job = *ready[1 + i];
      Running& follower = begin(job);
      share_envelopes(follower.context, i, followers);
      follower.task.emplace(perform(follower.context, job.call(), &job));
    }
  }
  std::exception_ptr error;
  try {
    co_await task;
  } catch (...) {
    error = std::current_exception();
  }
  running_.pop_front();
  if (error) std::rethrow_exception(error);
}

/// Runs the first job to its end on this thread, which lets go of the lock meanwhile.
void Queue::finish_first(std::unique_lock<std::mutex>& lock, bool on_worker) {
  const std::shared_ptr<Job> job = jobs_.front();
  std::vector<Job*> ready = ready_jobs();
  lock.unlock();
  std::exception_ptr error =
      perform_first(std::move(ready), {.awaited = on_worker ? &job->awaited : nullptr}).error();
  lock.lock();
  jobs_.pop_front();
  job->finish(std::move(error));
}

void Queue::run_through(const Job& job) {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [&] { return !borrowed_; });
  borrowed_ = true;
  ++team_.shared().blocked;
  while (!job.finished()) finish_first(lock, false);
  --team_.shared().blocked;
  borrowed_ = false;
  wake_.notify_all();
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
  CallContext context(team_, call.collective, ++begun_, {});
  const Task task = perform(context, call, nullptr);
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
  } else if (team_.limits().config.deferred) {
    job->deferred_by = this;
    jobs_.push_back(job);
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
    if (running_.empty()) {
      // An application that waits makes no more calls.
      const auto queued = [&] { return team_.waiters()->through > begun_ ? 0 : jobs_.size(); };
      linger(lock, team_.link().round_trip(), queued);
    }
    finish_first(lock, true);
  }
}

bool Queue::advance() {
  if (polled_task_) std::exchange(parked_, {}).resume();
  std::deque<const Job*>& turns = team_.shared().turns[team_.wire()];
  bool finished = false;
  for (; !jobs_.empty(); jobs_.pop_front()) {
    Job& job = *jobs_.front();
    if (!turns.empty() && turns.front() != &job) break;
    if (!polled_task_) polled_task_.emplace(perform_first(ready_jobs(), {.parked = &parked_}));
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
