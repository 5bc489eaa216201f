#include "torch/gpu_transfer.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "torch/encoded.hpp"
#include "torch/interruptible.hpp"
#include "torch/letter.hpp"
#include "torch/stock.hpp"

namespace qccl::pytorch {

GpuTransfer::GpuTransfer(std::shared_ptr<Communicators> group, c10d::OpType type, at::Tensor tensor,
                         Format format, int peer, std::uint64_t sequence)
    : c10d::Work(group->mesh().rank(), type),
      group_(std::move(group)),
      tensor_(std::move(tensor)),
      format_(format),
      why_exact_(why_transfer_is_exact(*group_, tensor_, format, peer)),
      peer_(peer),
      sequence_(sequence) {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  buffer_ = memory_ = stock::with_known_dtype(tensor_.tensor_data());
  if (lossy()) {
    buffer_ = (type == c10d::OpType::SEND ? encode_tensor : room_for_encoded)(memory_, format);
  } else if (!memory_.is_contiguous()) {
    buffer_ =
        type == c10d::OpType::SEND ? memory_.contiguous() : memory_.new_empty(memory_.sizes());
  }
  gpu_call_ =
      std::make_shared<GpuCall>(GpuCall::Kind::transfer, tensor_.device(), TensorList{buffer_});
}

WorkPtr GpuTransfer::post(bool batched) {
  batched_ = batched;
  // A pair connects alone, and its transfers do not queue behind the group's other calls.
  c10d::Backend& stock = *group_->stock(batched ? std::nullopt : std::optional(peer_));
  const int peer = batched ? peer_ : int{peer_ > rank_};
  TensorList tensors{buffer_};
  // NCCL ignores tags.
  return opType_ == c10d::OpType::SEND ? stock.send(tensors, peer, 0)
                                       : stock.recv(tensors, peer, 0);
}

void GpuTransfer::follow(WorkPtr work) {
  gpu_call_->ends_with(work);
  const bool sends = opType_ == c10d::OpType::SEND;
  group_->count(sends ? Collective::send : Collective::recv, memory_.nbytes(),
                sends ? buffer_.nbytes() : 0, format_, why_exact_);
  const std::lock_guard lock(mutex_);
  stock_work_ = std::move(work);
  state_ = State::posted;
}

/// Makes the current stream wait until the tensor has been sent or filled.
void GpuTransfer::join() {
  const std::lock_guard lock(mutex_);
  if (state_ == State::held) {
    detail::reject("a GPU transfer starts when its batch ends, so it cannot be waited for before");
  }
  if (state_ == State::joined) return gpu_call_->block_current_stream();
  pytorch::join(*stock_work_, buffer_.device());
  if (opType_ == c10d::OpType::RECV && !buffer_.is_same(memory_)) {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    lossy() ? decode_tensor(bytes_in(buffer_), format_, memory_) : void(memory_.copy_(buffer_));
    if (const auto stream = current_stream(buffer_.device())) {
      c10::impl::VirtualGuardImpl(stream->device_type())
          .recordDataPtrOnStream(buffer_.storage().data_ptr(), *stream);
    }
  }
  gpu_call_->ends_here();
  stock_work_.reset();
  state_ = State::joined;
}

void GpuTransfer::synchronize() {
  join();
  gpu_call_->return_tensors();
  c10d::Work::synchronize();
}

bool GpuTransfer::wait(std::chrono::milliseconds timeout) {
  Interruptible::finish_interrupted_call();
  group_->check();
  if (timeout > kNoTimeout && !group_->await(*gpu_call_, timeout)) {
    throw TimeoutError(detail::concat("the wait timed out after ", timeout.count(),
                                      " ms; the transfer is still under way"));
  }
  synchronize();
  group_->check(*gpu_call_);
  return true;
}

bool GpuTransfer::isCompleted() {
  if (exception()) return true;
  if (!gpu_call_->settled()) return false;
  if (buffer_.is_same(memory_)) return true;
  join();  // The values are not in place until they have been copied.
  return gpu_call_->settled();
}

FuturePtr GpuTransfer::getFuture() {
  if (future_) return future_;
  // The stock backend's would not cover a copy, and that of a batch orders no stream at all.
  const bool as_given = buffer_.is_same(memory_) && buffer_.dtype() == tensor_.dtype();
  if (stock_work_ && as_given && !batched_ && tensor_.is_cuda()) return stock_work_->getFuture();
  const c10::OptionalStreamGuard guard(pooled_stream(tensor_.device()));
  join();
  std::vector<c10::Device> gpus;
  if (tensor_.is_cuda()) gpus.push_back(tensor_.device());
  future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(gpus));
  future_->markCompleted(result());
  return future_;
}

}  // namespace qccl::pytorch
