#pragma once

#include <c10/core/Event.h>

#include <atomic>
#include <mutex>
#include <optional>

#include "torch/result_future.hpp"
#include "torch/task.hpp"

namespace qccl::pytorch {

/// The stream that this thread uses on `device`. None for the CPU.
std::optional<c10::Stream> current_stream(c10::Device device);
/// A stream from PyTorch's pool. None for the CPU.
std::optional<c10::Stream> pooled_stream(c10::Device device, bool high_priority = false);

/// Makes this thread's current stream on `device` wait for a work of the stock backend.
void join(c10d::Work& work, c10::Device device);

/// The part of a call that goes on after the host has enqueued it. Any thread may use it.
class GpuCall {
 public:
  enum class Kind : std::uint8_t { collective, transfer };

  /// Made on the caller's thread. The allocator does not know that another stream uses the
  /// `borrowed` tensors, so they are kept until the call has ended or a stream has joined it.
  GpuCall(Kind kind, c10::Device device, const TensorList& borrowed = {});

  Kind kind() const { return kind_; }
  c10::Device device() const { return device_; }

  /// The call ends with what is on this thread's current stream.
  void ends_here();
  void ends_with(WorkPtr work);
  /// The caller is being told of the call's failure, so nothing need wait for it.
  void abandon();
  /// Whether its arguments are known to match the peers'.
  void set_checked(bool checked) { checked_ = checked; }

  /// Whether the GPU is done with it.
  bool ended();
  /// Whether its result can be relied on.
  bool settled() { return ended() && checked_; }

  FuturePtr result() { return result_.get(); }
  void publish(c10d::WorkResult result) { result_.publish(result); }

  /// After `ends_here`, makes this thread's current stream wait for the end.
  void block_current_stream();
  void return_tensors();

 private:
  const Kind kind_;
  const c10::Device device_;
  /// It is only being recorded in a CUDA graph, so the GPU must not be asked about it.
  const bool captured_;
  std::atomic<bool> checked_ = true;

  std::mutex mutex_;
  bool ended_ = false;
  std::optional<c10::Event> end_;
  WorkPtr work_;
  TensorList borrowed_;
  ResultFuture result_;
};

}  // namespace qccl::pytorch
