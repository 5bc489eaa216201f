#pragma once

#include "communicator/exactness.hpp"
#include "engine/agreement.hpp"
#include "engine/call_context.hpp"

// What the format `auto` decides by.
namespace qccl::detail {

/// Times an exchange among all ranks, and gives each the slowest rank's figure as its link speed.
Task measure_link(CallContext& context, Agreement& agreement, Device device, Stream stream);

/// Whether int8 is quicker than exact for a call, on a team whose link's speed is known.
bool compression_pays(const Team& team, const Signature& call);

}  // namespace qccl::detail
