#pragma once

#include "communicator/exactness.hpp"
#include "engine/agreement.hpp"
#include "engine/lane.hpp"

// What the format `auto` decides by.
namespace qccl::detail {

/// Times an exchange among all ranks, and gives each the slowest rank's figure as its link speed.
Task measure_link(Lane& lane, Agreement& agreement, Device device, Stream stream);

/// Whether int8 is quicker than exact for a call, on a lane whose link's speed is known.
bool compression_pays(const Lane& lane, const Signature& call);

}  // namespace qccl::detail
