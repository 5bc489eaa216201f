#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "torch/gpu_call.hpp"

namespace qccl::pytorch {

/// Follows a group's GPU calls until they have settled. NCCL does not always notice that a peer has
/// gone, so while a call has not, a thread asks the host link. Any thread may use it.
class GpuWatchdog {
 public:
  /// `patrol` is called ten times a second while a call has been under way for that long.
  explicit GpuWatchdog(std::function<void()> patrol) : patrol_(std::move(patrol)) {}
  ~GpuWatchdog() { stop(); }

  /// Also frees what the calls that have settled were keeping.
  void watch(std::shared_ptr<GpuCall> call);

  /// Whether every call has settled.
  bool idle();
  /// Likewise, but for the sends and receives that the GPU has not finished.
  bool caught_up();

  /// Whether every call that the GPU has finished has been checked.
  bool ended_calls_checked();

  /// Gives COMM_ERROR as their result to the calls that have not been seen to settle.
  void publish_failure();

  /// Ends the thread, and forgets the calls.
  void stop();

 private:
  using Calls = std::vector<std::shared_ptr<GpuCall>>;

  Calls unsettled();
  void run(c10::Device device);

  std::function<void()> patrol_;
  std::mutex mutex_;
  std::condition_variable wake_;
  /// Freeing a tensor may take Python's lock, so the thread leaves the `settled_` to callers.
  Calls calls_, settled_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace qccl::pytorch
