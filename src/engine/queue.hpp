#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "engine/call.hpp"
#include "engine/call_context.hpp"
#include "qccl/stats.hpp"
#include "transport/shm/system.hpp"

namespace qccl::detail {

/// An asynchronous call, shared by its queue and its Request.
class Job {
 public:
  /// `transport` is what to poll while waiting, or null if a worker runs the job.
  /// `number` is its place among the calls of the team that has these `waiters`.
  explicit Job(const Call& call, SharedTransport* shared = nullptr, std::uint64_t number = 0,
               std::shared_ptr<Team::Waiters> waiters = {})
      : call_(call),
        polled_(shared),
        number_(number),
        waiters_(std::move(waiters)),
        callers_stream_(call.options.stream) {}

  Call& call() { return call_.get(); }
  void finish(std::exception_ptr error);

  /// Whether the job has finished. Only its owner may ask.
  bool test();
  /// Returns once `test` would return true.
  void await();
  /// `await`, for a destructor. It gives up early if an exception has taken this rank off the path
  /// that its peers are on, since the job may then never be matched.
  void abandon();
  /// For an error that the application will never see, and so would go on from with stale outputs:
  /// makes its next call fail instead. One that an exception is unwinding knows better already.
  void escalate(const std::string& error) const;
  /// Of a finished job.
  const std::exception_ptr& error() const { return error_; }

  /// Whether a thread of the application has nothing to do but wait for it.
  std::atomic<bool> awaited = false;
  /// Whether the application has been thrown its error.
  bool reported = false;

  /// A call on a GPU runs on a side stream, between these points. Seeing that the job has finished
  /// joins it back to the caller's stream.
  std::unique_ptr<Fence> fork, join;

  /// Whoever waits for a job on a worker keeps this transport's messages moving.
  std::weak_ptr<SharedTransport> shared;

 private:
  /// Starts the timeout of this job and of those ahead of it.
  void start_clock();
  /// Returns whether it is worth doing again.
  bool progress() const;

  SavedCall call_;
  SharedTransport* polled_;
  std::uint64_t number_;
  std::shared_ptr<Team::Waiters> waiters_;
  int exceptions_ = std::uncaught_exceptions();
  Stream callers_stream_;
  std::exception_ptr error_;
  std::atomic<bool> done_ = false;
  shm::Bell finished_;
};

/// Runs a team's calls in order: on the caller's thread if it would only wait, otherwise on a
/// worker or, where the transport allows only the application's thread, a little in each poll.
class Queue {
 public:
  Queue(SharedTransport& shared, std::vector<Member> members, int rank, const Team::Limits& limits,
        Counters& counters);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  const Team& team() const { return team_; }

  /// Finishes the jobs, as the destructor does.
  void finish();

  void run(Call call);
  std::shared_ptr<Job> submit(const Call& call);

  /// Advances every polled queue of the transport as far as it goes without waiting.
  static void poll(SharedTransport& shared);
  /// Finishes the jobs of every polled queue.
  static void drain(SharedTransport& shared);

 private:
  /// `job` is null if the caller runs the call itself.
  Task perform(const Call& call, Job* job, CallContext::Runner runner);
  static Task perform_on_gpu(CallContext& context, const Call& call, Job* job, Outcome& outcome);
  bool uses_gpu(const Call& call) const;
  const char* obstacle_to(const Call& call) const;
  void work();
  /// Returns whether a job has finished.
  bool advance();

  Team team_;
  Counters& counters_;

  std::mutex mutex_;
  std::condition_variable wake_;
  /// The first is under way.
  std::deque<std::shared_ptr<Job>> jobs_;
  /// The calls made so far, and those begun.
  std::uint64_t made_ = 0, begun_ = 0;
  /// A caller is running a call itself.
  bool borrowed_ = false;
  bool closing_ = false;
  std::thread worker_;
  std::optional<Task> polled_task_;
  /// Where that is suspended.
  std::coroutine_handle<> parked_;
};

}  // namespace qccl::detail
