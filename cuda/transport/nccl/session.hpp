#pragma once

#include <memory>
#include <optional>

#include "cuda/transport/gpu.hpp"
#include "cuda/transport/nccl/watchdog.hpp"

namespace qccl::detail {

/// What the parts of an NCCL transport share, and how they put work on its wires.
class NcclSession {
 public:
  NcclSession(CudaGpu& gpu, int rank, int size);
  NcclSession(const NcclSession&) = delete;
  NcclSession& operator=(const NcclSession&) = delete;
  ~NcclSession();

  /// Runs `step` on our GPU. If it fails because a peer has aborted, throws the peer's reason.
  template <class Step>
  auto attempt(Step step) {
    failure.check();
    const DeviceScope scope(gpu.device());
    try {
      return step();
    } catch (const TransportError& error) {
      watchdog->report(error.what());
      failure.check();
      throw;
    }
  }

  /// Runs `work`, which uses the wire, after what is on `stream` now. Waiting for the flight makes
  /// that stream follow the work.
  std::unique_ptr<Flight> fork(int wire, Stream stream, const std::function<void()>& work);
  /// The same for one group of NCCL's calls.
  std::unique_ptr<Flight> enqueue(Circuit circuit, Stream stream, const Wires::Calls& calls);

  /// What the GPU may still use when the transport goes.
  struct Memory {
    BallotBox ballot_box;
    /// For each wire, room to gather an envelope from every rank.
    std::shared_ptr<std::byte> envelopes;
    /// On the GPU, what a stream copies into a Pulse at the start of a call, and at its end.
    std::shared_ptr<std::byte> pulses;
  };

  CudaGpu& gpu;
  const int rank, size;
  Failure failure;
  Wires wires;
  std::unique_ptr<Memory> memory;
  std::optional<Watchdog> watchdog;
};

}  // namespace qccl::detail
