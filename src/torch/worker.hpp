#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <thread>

#include "qccl/transport.hpp"

namespace qccl::pytorch {

/// Runs jobs one at a time, in the order posted. Its thread starts with the first job that needs
/// it.
class Worker {
 public:
  /// Must not throw.
  using Job = std::function<void()>;
  /// Begins a job ahead of its turn, without waiting, and returns whether it could. Must not throw.
  using Start = std::function<bool()>;

  /// Jobs that can start early wait a little for more, by what a round trip takes.
  explicit Worker(std::chrono::microseconds round_trip = {});
  /// Finishes the jobs.
  ~Worker();

  /// If the caller `waits` for the job anyway and none is ahead of it, it runs on this thread. If
  /// the caller is a job on the worker's thread, it runs before this returns, after those ahead.
  void post(Job job, bool waits);
  /// For a job that nobody waits for yet. The worker may `start` it once every job ahead of it has
  /// finished or been started, though never from inside another job.
  void post(Job job, Start start);

  /// For a job on the worker's thread: what `part` posts counts as part of that job, and so runs at
  /// once, ahead of the queue.
  void hold_turn(const std::function<void()>& part);

  /// Always leaves the job to the worker's thread.
  void enqueue(Job job, Start start = {});

  /// Whether this thread is not the worker's and is in the middle of a job, as a signal handler
  /// may be.
  bool interrupted() const;

  /// Returns whether every job finished by the deadline.
  bool drain(Clock::time_point deadline);

  /// How many of its jobs are turns of callbacks.
  std::atomic<int> turns = 0;

  bool is_this_thread() const;
  /// For a job on the worker's thread: runs the next jobs now, until `done` or there are none.
  void run_until(const std::function<bool()>& done);

 private:
  struct State;

  /// Shared with the thread, because a job may drop the last reference to this worker's owner.
  std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace qccl::pytorch
