#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/job.hpp"
#include "engine/overlap.hpp"
#include "qccl/stats.hpp"

namespace qccl::detail {

/// Runs a team's calls in order: on the caller's thread if it would only wait, otherwise on a
/// worker or, where the transport allows only the application's thread, a little in each poll.
/// On a network, jobs that are queued on all ranks overlap, and still finish in order.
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

  /// For a queue that has no worker: runs the jobs on this thread, until `job` has finished.
  void run_through(const Job& job);

  /// Advances every polled queue of the transport as far as it goes without waiting.
  static void poll(SharedTransport& shared);
  /// Finishes the jobs of every polled queue.
  static void drain(SharedTransport& shared);

 private:
  /// A job that has begun.
  struct Running {
    Running(Queue& queue, Job& job, CallContext::Runner runner)
        : context(queue.team_, job.call().collective, ++queue.begun_, runner) {}

    CallContext context;
    std::optional<Task> task;
  };

  /// `job` is null if the caller runs the call itself.
  Task perform(CallContext& context, const Call& call, Job* job);
  std::vector<Job*> ready_jobs() const;
  Task perform_first(std::vector<Job*> ready, CallContext::Runner runner);
  void finish_first(std::unique_lock<std::mutex>& lock, bool on_worker);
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
  std::deque<std::shared_ptr<Job>> jobs_;
  /// The first few of those, and what interleaves them if there are several. Only the thread that
  /// runs jobs uses these.
  std::deque<Running> running_;
  std::optional<Overlap> overlap_;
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
