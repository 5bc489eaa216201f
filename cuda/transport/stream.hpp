#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/codec/runtime.hpp"
#include "qccl/device.hpp"

// Owners of CUDA's handles. Those that are made belong to the thread's current GPU.
namespace qccl::detail {

inline cudaStream_t cuda_stream(Stream stream) { return static_cast<cudaStream_t>(stream); }

template <auto destroy>
struct Destroy {
  void operator()(auto* handle) const { destroy(handle); }
};

using OwnedStream = std::unique_ptr<CUstream_st, Destroy<cudaStreamDestroy>>;
using OwnedEvent = std::unique_ptr<CUevent_st, Destroy<cudaEventDestroy>>;

/// Apart from the default stream, and ahead of the application's kernels, which it feeds.
OwnedStream make_stream();
OwnedEvent make_event();
/// Zeros that both sides address by the same pointer. May be called during a capture.
std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes);

void record(cudaEvent_t event, Stream stream);
bool has_happened(cudaEvent_t event);

/// The capture that a stream is in, if any.
struct Capture {
  explicit Capture(Stream stream);
  explicit operator bool() const { return active; }

  bool active = false;
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
};

/// For a scope, lets this thread query, wait and allocate although a capture is under way.
class IgnoreCaptures {
 public:
  IgnoreCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  IgnoreCaptures(const IgnoreCaptures&) = delete;
  IgnoreCaptures& operator=(const IgnoreCaptures&) = delete;
  ~IgnoreCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Events that are used again, so that a warm call makes none. Any thread may use it.
class EventPool : public std::enable_shared_from_this<EventPool> {
 public:
  struct GiveBack {
    std::shared_ptr<EventPool> pool;
    void operator()(cudaEvent_t event) const;
  };
  /// It may go back as soon as every wait for it has been enqueued.
  using Event = std::unique_ptr<CUevent_st, GiveBack>;

  /// An event recorded on `stream`.
  Event mark(Stream stream);

 private:
  std::mutex mutex_;
  std::vector<OwnedEvent> idle_;
};

}  // namespace qccl::detail
