#pragma once

#include <nccl.h>

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "cuda/transport/nccl/failure.hpp"
#include "cuda/transport/stream.hpp"
#include "engine/gpu.hpp"

namespace qccl::detail {

/// Throws a TransportError that says what we were `doing`, unless NCCL has done or started it.
void check_nccl(ncclResult_t status, std::string_view doing);

/// ncclInProgress while a non-blocking communicator is at work on its last call, or else how it
/// fares.
ncclResult_t state_of(ncclComm_t comm);

/// Non-blocking NCCL communicators of our own, each with a stream. NCCL runs a communicator's
/// operations in order, so a pending send needs another than collectives and the opposite receive.
class Wires {
 public:
  using Ids = std::array<ncclUniqueId, channels_per_communicator>;

  Wires(int device, const Failure& failure) : device_(device), failure_(failure) {}
  Wires(const Wires&) = delete;
  Wires& operator=(const Wires&) = delete;

  /// Makes the communicators, with all ranks.
  void connect(int rank, int size, std::span<const ncclUniqueId> ids);

  cudaStream_t stream(int wire) const { return streams_[wire].get(); }

  /// Makes the NCCL calls of `calls` as one group, and returns once that is on the wire's stream.
  void run(int wire, const std::function<void(ncclComm_t, cudaStream_t)>& calls);

  /// An error that NCCL has met in the background, or an empty string. Never blocks.
  std::string trouble();

  /// Starts to free the communicators, in the background because that waits for their graphs. After
  /// a failure it aborts them, which ends their kernels; otherwise what they have sent is flushed.
  void close();
  bool closed() const { return *closing_ == 0; }

  /// How long NCCL may wait for a peer while it connects.
  std::atomic<Clock::duration> timeout{std::chrono::minutes(10)};

 private:
  void await(ncclComm_t comm, std::string_view doing) const;

  int device_;
  const Failure& failure_;
  std::array<OwnedStream, channels_per_communicator> streams_;
  /// Held while a communicator is in use, since closing frees it.
  std::mutex mutex_;
  std::array<ncclComm_t, channels_per_communicator> comms_{};
  std::shared_ptr<std::atomic<int>> closing_ = std::make_shared<std::atomic<int>>(0);
};

}  // namespace qccl::detail
