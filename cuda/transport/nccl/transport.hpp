#pragma once

#include <memory>

#include "cuda/transport/nccl/wires.hpp"

namespace qccl::detail {

/// The transport over new communicators on `device`, connected to every peer.
std::unique_ptr<Transport> make_nccl_transport(int device, int rank, int size,
                                               std::span<const ncclUniqueId> ids);

}  // namespace qccl::detail
