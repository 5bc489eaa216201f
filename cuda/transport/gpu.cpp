#include "cuda/transport/gpu.hpp"

#include <nvtx3/nvToolsExt.h>

#include <string>

#include "cuda/codec/codec.hpp"

namespace qccl::detail {

void EventFence::hold(Stream stream) {
  const DeviceScope scope(device_);
  check_cuda(cudaStreamWaitEvent(cuda_stream(stream), event_.get()), "ordering two streams");
}

const std::shared_ptr<Codec>& CudaGpu::codec() {
  const std::lock_guard lock(mutex_);
  if (!codec_) codec_ = cuda_codec(device_);
  return codec_;
}

void CudaGpu::check(const TensorView& view) const {
  check_side("a tensor", view.data(), view.device(), device_);
}

std::unique_ptr<Fence> CudaGpu::mark(Stream stream) {
  const DeviceScope scope(device_);
  return std::make_unique<EventFence>(fence(stream));
}

bool CudaEndpoint::begin(Collective collective, Stream stream) {
  const DeviceScope scope(gpu_.device());
  const Capture capture(stream);
  cudaError_t status{};
  if (!capture) {
    status = cudaStreamWaitEvent(cuda_stream(stream), last_.get());
  } else if (capture.id == capture_) {
    status = cudaStreamWaitEvent(cuda_stream(stream), last_captured_.get());
  } else {
    // Each replay then waits for whatever has come last by the time of its launch.
    status = cudaStreamWaitEvent(cuda_stream(stream), last_.get(), cudaEventWaitExternal);
  }
  check_cuda(status, "ordering a call after the previous one");
  range_ = nvtxRangeStartA(std::string("qccl ").append(to_string(collective)).c_str());
  return capture.active;
}

void CudaEndpoint::end(Stream stream) {
  nvtxRangeEnd(range_);
  const DeviceScope scope(gpu_.device());
  const Capture capture(stream);
  if (!capture) return record(last_.get(), stream);
  check_cuda(cudaEventRecordWithFlags(last_.get(), cuda_stream(stream), cudaEventRecordExternal),
             "recording an event in a graph");
  record(last_captured_.get(), stream);
  capture_ = capture.id;
}

void CudaEndpoint::drain() const noexcept {
  const IgnoreCaptures relaxed;
  cudaEventSynchronize(last_.get());
}

}  // namespace qccl::detail
