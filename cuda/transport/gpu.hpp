#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "cuda/transport/stream.hpp"
#include "transport/gpu.hpp"

// What the transports that serve GPU tensors have in common.
namespace qccl::detail {

/// A point in a stream's work, as an event.
class EventFence final : public Fence {
 public:
  EventFence(int device, EventPool::Event event) : device_(device), event_(std::move(event)) {}
  void hold(Stream stream) override;

 private:
  int device_;
  EventPool::Event event_;
};

class CudaGpu : public Gpu {
 public:
  int device() const { return device_; }
  /// The GPU must be current.
  EventFence fence(Stream stream) { return {device_, events_->mark(stream)}; }

  const std::shared_ptr<Codec>& codec() final;
  void check(const TensorView& view) const override;
  std::unique_ptr<Fence> mark(Stream stream) final;

 protected:
  explicit CudaGpu(int device) : device_(device) {}
  ~CudaGpu() = default;

 private:
  int device_;
  std::shared_ptr<EventPool> events_ = std::make_shared<EventPool>();
  std::mutex mutex_;
  std::shared_ptr<Codec> codec_;
};

/// Orders a team's calls across streams and graphs. The GPU must be current when it is made.
class CudaEndpoint : public GpuEndpoint {
 public:
  Stream side_stream() final { return side_.get(); }
  bool begin(Collective collective, Stream stream) override;
  void end(Stream stream) override;

  /// Whether every call has run, replays included.
  bool idle() const { return has_happened(last_.get()); }

 protected:
  explicit CudaEndpoint(CudaGpu& gpu) : gpu_(gpu) {}

  /// Returns once idle.
  void drain() const noexcept;

  CudaGpu& gpu_;

 private:
  OwnedStream side_ = make_stream();
  /// The end of the last call to be enqueued or replayed. Graphs hold it as nodes of their own.
  OwnedEvent last_ = make_event();
  /// The end of the last call to be captured, and its capture.
  OwnedEvent last_captured_ = make_event();
  std::optional<unsigned long long> capture_;
  std::uint64_t range_ = 0;
};

}  // namespace qccl::detail
