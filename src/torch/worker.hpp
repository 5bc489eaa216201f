#pragma once

#include <c10/core/Stream.h>

#include <functional>
#include <memory>
#include <optional>
#include <thread>

#include "qccl/transport.hpp"

namespace qccl::pytorch {

/// Runs jobs one at a time, in the order posted. Its thread starts with the first job that needs
/// it.
class Worker {
 public:
  /// Must not throw.
  using Job = std::function<void()>;

  Worker();
  /// Finishes the jobs.
  ~Worker();

  /// If the caller `waits` for the job anyway and none is ahead of it, it runs on this thread.
  void post(Job job, bool waits);

  /// Always leaves the job to the worker's thread.
  void enqueue(Job job);

  /// Whether this thread is not the worker's and is in the middle of a job, as a signal handler
  /// may be.
  bool interrupted() const;

  /// Returns whether every job finished by the deadline.
  bool drain(Clock::time_point deadline);

  /// The stream for this worker's asynchronous jobs on a GPU. Only jobs may ask.
  c10::Stream side_stream(c10::Device device);

 private:
  struct State;

  /// Shared with the thread, because a job may drop the last reference to this worker's owner.
  std::shared_ptr<State> state_;
  std::thread thread_;
  std::optional<c10::Stream> side_stream_;
};

}  // namespace qccl::pytorch
