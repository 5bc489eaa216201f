#pragma once

#include <memory>

#include "qccl/transport.hpp"

namespace qccl {

/// Lets a host transport carry GPU tensors too. They are encoded and decoded on the GPU, and only
/// the bytes that travel pass through pinned host memory. All ranks must wrap their transports.
///
/// The GPU is the calling thread's current one, and tensors on another are refused. Without a
/// driver or a GPU the transport still serves host tensors, and a GPU tensor is an ArgumentError.
/// So is a call on a stream that is being captured, since the host takes part in every transfer.
std::unique_ptr<Transport> with_cuda(std::unique_ptr<Transport> host);

}  // namespace qccl
