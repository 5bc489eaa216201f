#include "torch/gpu_call.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "torch/gpu.hpp"

namespace qccl::pytorch {

std::optional<c10::Stream> current_stream(c10::Device device) {
  if (device.is_cpu()) return std::nullopt;
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

std::optional<c10::Stream> pooled_stream(c10::Device device, bool high_priority) {
  if (device.is_cpu()) return std::nullopt;
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, high_priority);
}

void join(c10d::Work& work, c10::Device device) {
  // On a GPU, `wait` may block the host too, where no signal would end it.
  device.is_cuda() ? work.synchronize() : void(work.wait());
}

GpuCall::GpuCall(Kind kind, c10::Device device, const TensorList& borrowed)
    : kind_(kind),
      device_(device),
      captured_(device.is_cuda() && is_capturing(*current_stream(device))) {
  for (const at::Tensor& tensor : borrowed) {
    // A sparse result replaces its tensor's parts while the old ones are still being read.
    if (tensor.is_sparse())
      borrowed_.insert(borrowed_.end(), {tensor._indices(), tensor._values()});
    borrowed_.push_back(tensor);
  }
}

void GpuCall::ends_here() {
  std::optional<c10::Event> end;
  if (const auto stream = current_stream(device_)) end.emplace(device_.type()).record(*stream);
  WorkPtr work;  // Outlives the lock: its tensors may need Python's.
  const std::lock_guard lock(mutex_);
  work.swap(work_);
  end_ = std::move(end);
  ended_ = !end_;
}

void GpuCall::ends_with(WorkPtr work) {
  const std::lock_guard lock(mutex_);
  work_ = std::move(work);
}

void GpuCall::abandon() {
  publish(c10d::WorkResult::COMM_ERROR);
  const std::lock_guard lock(mutex_);
  ended_ = checked_ = true;
}

bool GpuCall::ended() {
  const std::lock_guard lock(mutex_);
  if (!ended_) ended_ = captured_ || (end_ ? end_->query() : work_ && work_->isCompleted());
  return ended_;
}

void GpuCall::block_current_stream() {
  const std::lock_guard lock(mutex_);
  if (end_) end_->block(*current_stream(device_));
}

void GpuCall::return_tensors() {
  TensorList borrowed;  // Outlives the lock, likewise.
  const std::lock_guard lock(mutex_);
  borrowed.swap(borrowed_);
}

}  // namespace qccl::pytorch
