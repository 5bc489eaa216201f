#pragma once

#include "torch/work.hpp"

namespace qccl::pytorch {

/// A send or receive on the stock backend. It adds to that backend's work the encoded form of a
/// lossy tensor or a contiguous copy of a strided one, and word of the group's failure.
class GpuTransfer final : public c10d::Work {
 public:
  GpuTransfer(std::shared_ptr<Communicators> group, c10d::OpType type, at::Tensor tensor,
              Format format, int peer, std::uint64_t sequence);

  const std::shared_ptr<GpuCall>& gpu_call() const { return gpu_call_; }

  /// Gives it to the stock backend, whose work is null in a batch.
  WorkPtr post(bool batched);
  /// It is under way, and ends with `work`.
  void follow(WorkPtr work);

  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override;
  bool isCompleted() override;
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override { return group_->failure(); }
  void synchronize() override;
  void blockCurrentStream() override { synchronize(); }
  void abort() override { group_->cancel("the application called abort"); }
  int sourceRank() const override { return peer_; }
  TensorList result() override { return {tensor_}; }
  FuturePtr getFuture() override;
  FuturePtr getFutureResult() override { return gpu_call_->result(); }
#if TORCH_VERSION_MINOR >= 16
  bool hasFutureResult() const override { return true; }
#endif
  std::uint64_t getSequencenumber() const override { return sequence_; }

 private:
  bool lossy() const { return format_.encoding != Encoding::exact && why_exact_ == nullptr; }
  void join();

  std::shared_ptr<Communicators> group_;
  /// The program's tensor, its memory at the time of the call, and what NCCL is given of that.
  at::Tensor tensor_, memory_, buffer_;
  Format format_;
  ExactReason why_exact_;
  int peer_;
  std::uint64_t sequence_;
  std::shared_ptr<GpuCall> gpu_call_;
  enum class State : std::uint8_t { held, posted, joined } state_ = State::held;
  bool batched_ = false;
  WorkPtr stock_work_;
  FuturePtr future_;
};

}  // namespace qccl::pytorch
