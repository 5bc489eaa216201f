#include "torch/gpu_watchdog.hpp"

#include <c10/util/thread_name.h>

#include <algorithm>

#include "torch/gpu.hpp"

namespace qccl::pytorch {

void GpuWatchdog::watch(std::shared_ptr<GpuCall> call) {
  Calls settled;
  {
    const std::lock_guard lock(mutex_);
    if (!thread_.joinable() && !stopping_) {
      thread_ = std::thread(&GpuWatchdog::run, this, call->device());
    }
    calls_.push_back(std::move(call));
    settled.swap(settled_);
  }
  for (const auto& each : settled) each->return_tensors();
}

GpuWatchdog::Calls GpuWatchdog::unsettled() {
  std::unique_lock lock(mutex_);
  const auto rest = std::ranges::partition(calls_, std::not_fn(&GpuCall::settled));
  const Calls settled(rest.begin(), rest.end());
  calls_.erase(rest.begin(), rest.end());
  settled_.insert(settled_.end(), settled.begin(), settled.end());
  Calls calls = calls_;
  lock.unlock();
  for (const auto& call : settled) call->publish(c10d::WorkResult::SUCCESS);
  return calls;
}

void GpuWatchdog::publish_failure() {
  std::unique_lock lock(mutex_);
  const Calls calls = calls_;
  lock.unlock();
  for (const auto& call : calls) call->publish(c10d::WorkResult::COMM_ERROR);
}

bool GpuWatchdog::idle() {
  try {
    return unsettled().empty();
  } catch (const c10::Error&) {
    return false;  // The GPU has faulted, so they never will.
  }
}

bool GpuWatchdog::caught_up() {
  return std::ranges::all_of(unsettled(), [](const auto& call) {
    return call->kind() == GpuCall::Kind::transfer && !call->ended();
  });
}

bool GpuWatchdog::ended_calls_checked() {
  return std::ranges::none_of(unsettled(), &GpuCall::ended);
}

void GpuWatchdog::run(c10::Device device) {
  c10::setThreadName("qccl_watchdog");
  if (device.is_cuda()) ignore_captures(device);
  // A peer may leave as soon as its part of a call is done, a moment before ours is.
  bool was_busy = false;
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, std::chrono::milliseconds(100), [&] { return stopping_; })) {
    lock.unlock();
    const bool busy = !idle();
    if (std::exchange(was_busy, busy) && busy) patrol_();
    lock.lock();
  }
}

void GpuWatchdog::stop() {
  Calls calls, settled;
  std::unique_lock lock(mutex_);
  stopping_ = true;
  wake_.notify_one();
  lock.unlock();
  if (thread_.joinable()) thread_.join();
  lock.lock();
  calls.swap(calls_);
  settled.swap(settled_);
}

}  // namespace qccl::pytorch
