#pragma once

#include <nccl.h>

#include <memory>

#include "qccl/communicator.hpp"
#include "qccl/transport.hpp"

// Transports for GPU tensors only. Calls enqueue their work on the stream of their options and
// return; docs/gpu.md has the rules for streams, graphs and errors.
namespace qccl {

/// Settings of an NCCL transport, which must be the same on all ranks.
struct NcclConfig {
  /// Whether it serves send and recv, which take two NCCL communicators of their own.
  bool sends = true;
};

/// A transport over the ranks and the GPU of `comm`, all of whose ranks must make this call. It
/// makes NCCL communicators of its own, and neither uses `comm` afterwards nor aborts it.
///
/// Throws ArgumentError if `comm` is null, and TransportError or TimeoutError if NCCL fails.
std::unique_ptr<Transport> nccl_transport(ncclComm_t comm, const NcclConfig& config = {});

/// A transport over the ranks of `host`, all of which must make this call, each with its own GPU
/// current. `host` must carry host tensors, and is not used afterwards.
///
/// Throws ArgumentError on all ranks if one has no GPU, and TransportError or TimeoutError if NCCL
/// fails.
std::unique_ptr<Transport> nccl_transport(Communicator& host, const NcclConfig& config = {});

}  // namespace qccl
