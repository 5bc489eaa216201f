#pragma once

#include <mutex>
#include <optional>

#include "torch/task.hpp"

namespace qccl::pytorch {

/// How a call has ended, as the future by which PyTorch's flight recorder follows it. Any thread
/// may use it.
class ResultFuture {
 public:
  /// Made at the first request, since most calls have none.
  FuturePtr get() {
    const std::lock_guard lock(mutex_);
    if (!future_) {
      future_ = c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get());
      if (result_) future_->markCompleted(static_cast<std::uint8_t>(*result_));
    }
    return future_;
  }

  /// Completes it, unless it has been.
  void publish(c10d::WorkResult result) {
    std::unique_lock lock(mutex_);
    if (result_) return;
    result_ = result;
    const FuturePtr future = future_;
    lock.unlock();
    if (future) future->markCompleted(static_cast<std::uint8_t>(result));
  }

 private:
  std::mutex mutex_;
  std::optional<c10d::WorkResult> result_;
  FuturePtr future_;
};

}  // namespace qccl::pytorch
