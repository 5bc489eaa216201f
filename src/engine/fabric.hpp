#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/gpu.hpp"
#include "qccl/transport.hpp"

namespace qccl::detail {

class Queue;

/// A communicator's channels: collectives, sends to higher ranks, and sends to lower ranks.
inline constexpr int channels_per_communicator = 3;

/// A transport, and the state that all the communicators on it share.
class Fabric {
 public:
  explicit Fabric(std::unique_ptr<Transport> transport)
      : transport_(std::move(transport)),
        traits_(transport_->traits()),
        gpu_(transport_->gpu()),
        stream_ordered_(gpu_ != nullptr ? gpu_->stream_ordered() : nullptr) {}

  Transport& transport() const { return *transport_; }
  std::unique_ptr<Transport> release() && { return std::move(transport_); }
  const TransportTraits& traits() const { return traits_; }
  Gpu* gpu() const { return gpu_; }
  StreamOrdered* stream_ordered() const { return stream_ordered_; }

  /// The first of the channels on which a new communicator's rank will receive. Each rank picks its
  /// own, so no agreement is needed, and none is reused, so no stray message finds a new owner.
  int claim_channels();

  /// Aborts the transport, and remembers the first reason.
  void fail(const std::string& reason);
  /// Throws TransportError after a failure.
  void check() const;

  /// The queues whose calls advance only when polled.
  std::vector<Queue*> polled;

 private:
  std::unique_ptr<Transport> transport_;
  TransportTraits traits_;
  Gpu* gpu_;
  StreamOrdered* stream_ordered_;
  std::atomic<int> next_channel_ = 0;
  std::atomic<bool> failed_ = false;
  std::once_flag first_failure_;
  std::string reason_;
};

}  // namespace qccl::detail
