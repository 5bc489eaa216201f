#pragma once

#include <cstddef>

#include "engine/agreement.hpp"
#include "engine/lane.hpp"

// What the format `auto` decides by.
namespace qccl::detail {

/// Times an exchange among all ranks, and gives each the slowest rank's figure as its link speed.
Task measure_link(Lane& lane, Agreement& agreement, Workspace& workspace, Stream stream);

/// Whether int8 is quicker than exact for a call on `bytes` of `dtype`.
bool compression_pays(const Lane& lane, Device device, DType dtype, std::size_t bytes);

}  // namespace qccl::detail
