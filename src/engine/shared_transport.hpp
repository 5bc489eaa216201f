#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "qccl/options.hpp"
#include "qccl/transport.hpp"
#include "transport/gpu.hpp"
#include "transport/stream_ordered.hpp"

namespace qccl::detail {

class Job;
class Queue;

/// A transport, and the state that all the communicators on it share.
class SharedTransport : public std::enable_shared_from_this<SharedTransport> {
 public:
  explicit SharedTransport(std::unique_ptr<Transport> transport)
      : transport_(std::move(transport)),
        traits_(transport_->traits()),
        gpu_(transport_->gpu()),
        stream_ordered_(gpu_ != nullptr ? gpu_->stream_ordered() : nullptr) {}
  SharedTransport(const SharedTransport&) = delete;
  SharedTransport& operator=(const SharedTransport&) = delete;
  /// During an exception that the peers know nothing of, aborts the transport to tell them.
  ~SharedTransport();

  Transport& transport() const { return *transport_; }
  std::unique_ptr<Transport> release() && { return std::move(transport_); }
  const TransportTraits& traits() const { return traits_; }
  /// The largest message of a pipeline on the host.
  std::size_t chunk_bytes(const Config& config) const {
    return config.chunk_bytes != 0 ? config.chunk_bytes : traits_.chunk_bytes;
  }
  Gpu* gpu() const { return gpu_; }
  StreamOrdered* stream_ordered() const { return stream_ordered_; }

  /// The first of the channels on which a new communicator's rank will receive. Each rank picks its
  /// own, so no agreement is needed, and none is reused, so no stray message finds a new owner.
  int claim_channels();

  /// Aborts the transport, and remembers the first reason.
  void fail(const std::string& reason);
  /// Throws TransportError after a failure.
  void check() const;
  /// Also throws TransportError if a peer has been lost, even one that no call is waiting for.
  void watch(Clock::time_point now);

  /// The latest call was refused, so its peers have thrown too.
  std::atomic<bool> refused = false;

  /// The application's threads that are inside a blocking call, and so have no use for their cores.
  std::atomic<int> blocked = 0;

  /// The queues whose calls advance only when polled.
  std::vector<Queue*> polled;
  /// On a stream-ordered transport, each wire's unfinished jobs. They take turns, since ranks that
  /// poll at different times would otherwise post in different orders.
  std::array<std::deque<const Job*>, channels_per_communicator> turns;

 private:
  std::unique_ptr<Transport> transport_;
  TransportTraits traits_;
  Gpu* gpu_;
  StreamOrdered* stream_ordered_;
  std::atomic<int> next_channel_ = 0;
  std::atomic<bool> failed_ = false;
  std::once_flag first_failure_;
  std::string reason_;
  std::atomic<Clock::time_point> next_watch_{};
  std::mutex watch_mutex_;
  std::vector<int> lost_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace qccl::detail
