#include "cuda/transport/stream.hpp"

#include <cstring>

namespace qccl::detail {

OwnedStream make_stream() {
  // CUDA clamps this to the highest priority that the GPU has.
  constexpr int priority = -100;
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority),
             "making a stream");
  return OwnedStream(stream);
}

OwnedEvent make_event() {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  return OwnedEvent(event);
}

std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) {
  const IgnoreCaptures relaxed;
  void* memory = nullptr;
  check_cuda(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "allocating pinned memory");
  std::memset(memory, 0, bytes);
  return {static_cast<std::byte*>(memory), [](std::byte* owned) {
            const IgnoreCaptures still_relaxed;
            cudaFreeHost(owned);
          }};
}

void record(cudaEvent_t event, Stream stream) {
  check_cuda(cudaEventRecord(event, cuda_stream(stream)), "recording an event");
}

bool has_happened(cudaEvent_t event) {
  const cudaError_t status = cudaEventQuery(event);
  if (status == cudaErrorNotReady) return false;
  check_cuda(status, "running a stream");
  return true;
}

Capture::Capture(Stream stream) {
  cudaStreamCaptureStatus status{};
  check_cuda(cudaStreamGetCaptureInfo(cuda_stream(stream), &status, &id, &graph),
             "examining a stream");
  active = status != cudaStreamCaptureStatusNone;
}

void EventPool::GiveBack::operator()(cudaEvent_t event) const {
  const std::lock_guard lock(pool->mutex_);
  pool->idle_.emplace_back(event);
}

EventPool::Event EventPool::mark(Stream stream) {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) idle_.push_back(make_event());
  Event event(idle_.back().release(), {shared_from_this()});
  idle_.pop_back();
  lock.unlock();
  record(event.get(), stream);
  return event;
}

}  // namespace qccl::detail
