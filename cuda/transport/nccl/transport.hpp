#pragma once

#include <nccl.h>

#include <array>
#include <memory>

#include "qccl/nccl.hpp"

namespace qccl::detail {

/// For the communicators that a transport starts with: that of the votes, that of the plans'
/// transfers, and those of the sends to higher and to lower ranks.
using NcclIds = std::array<ncclUniqueId, 4>;

/// How many of them it uses.
constexpr std::size_t ids_used(const NcclConfig& config) { return config.sends ? 4 : 2; }

/// The transport over new communicators on `device`, none of them connected yet.
std::unique_ptr<Transport> make_nccl_transport(int device, int rank, int size, const NcclIds& ids,
                                               const NcclConfig& config);

}  // namespace qccl::detail
