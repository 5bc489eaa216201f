#pragma once

#include <nccl.h>

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/transport/nccl/failure.hpp"
#include "cuda/transport/stream.hpp"
#include "transport/gpu.hpp"

namespace qccl::detail {

/// Throws a TransportError that says what we were `doing`, unless NCCL has done or started it.
void check_nccl(ncclResult_t status, std::string_view doing);

/// ncclInProgress while a non-blocking communicator is at work on its last call, or else how it
/// fares.
ncclResult_t state_of(ncclComm_t comm);

/// A wire is a stream on which NCCL's kernels run in order. Each channel of a communicator has one,
/// so that a pending send holds up neither the collectives nor the opposite receive. Votes on
/// collectives have another, so that they run beside their calls.
inline constexpr int voting_wire = channels_per_communicator;
inline constexpr int wire_count = voting_wire + 1;

/// An NCCL communicator of ours, by its number, and the wire that it runs on.
struct Circuit {
  std::size_t comm;
  int wire;
};

/// The wires, and the non-blocking NCCL communicators on them.
class Wires {
 public:
  using Calls = std::function<void(ncclComm_t, cudaStream_t)>;

  Wires(int device, const Failure& failure);
  Wires(const Wires&) = delete;
  Wires& operator=(const Wires&) = delete;

  /// Makes a communicator, with all its ranks. NCCL connects them as they come to need it, once for
  /// each channel, so `most_channels` bounds its memory.
  Circuit open(int wire, const ncclUniqueId& id, int rank, int size,
               int most_channels = NCCL_CONFIG_UNDEF_INT);

  cudaStream_t stream(int wire) const { return streams_[wire].get(); }

  /// Makes the NCCL calls of `calls` as one group, and returns once that is on the wire.
  void run(Circuit circuit, const Calls& calls);
  /// The same in two steps, for a group that may have to wait for a peer to connect. Nothing else
  /// may use the wire until it has been `launched`.
  void start(Circuit circuit, const Calls& calls);
  bool launched(Circuit circuit);
  /// Whether NCCL is at work on something that the host waits for. Never blocks.
  bool busy() const { return unfinished_ > 0; }

  /// An error that NCCL has met in the background, or an empty string. Never blocks.
  std::string trouble();

  /// Starts to free the communicators, in the background because that waits for their graphs. After
  /// a failure it aborts them, which ends their kernels; otherwise what they have sent is flushed.
  void close();
  bool closed() const { return *closing_ == 0; }

  /// How long NCCL may wait for a peer while it connects.
  std::atomic<Clock::duration> timeout{std::chrono::minutes(10)};

 private:
  // These need the lock.
  void start_group(Circuit circuit, const Calls& calls);
  bool finished(ncclComm_t comm, std::string_view doing);
  void await(ncclComm_t comm, std::string_view doing);

  int device_;
  const Failure& failure_;
  std::array<OwnedStream, wire_count> streams_;
  /// Held while a communicator is in use, since closing frees it.
  std::mutex mutex_;
  std::vector<ncclComm_t> comms_;
  std::atomic<int> unfinished_ = 0;
  std::shared_ptr<std::atomic<int>> closing_ = std::make_shared<std::atomic<int>>(0);
};

}  // namespace qccl::detail
