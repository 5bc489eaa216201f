#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>

#include "engine/call.hpp"
#include "transport/shm/system.hpp"

namespace qccl::detail {

/// An asynchronous call, shared by its queue and its Request.
class Job {
 public:
  /// `shared` is what to poll while waiting, or null if a thread runs the job and blocks.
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
  bool finished() const { return done_; }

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

  /// Set if the queue has no worker, and whoever waits for the job runs it.
  Queue* deferred_by = nullptr;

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

}  // namespace qccl::detail
