#pragma once

#include <cstddef>

#include "engine/payload.hpp"
#include "engine/team.hpp"

namespace qccl::detail {

/// How a plan is cut into chunks, and how they and the peers take turns. All ranks cut alike.
struct PipelineShape {
  PipelineShape(const Team& team, const Plan& plan, const Payload& payload);

  /// A round's transfers go in this many batches, one after another.
  std::size_t waves;
  /// A chunk's next round comes this many chunks later, which is the time its transfers get. With
  /// waves, and on NCCL where each batch costs a launch, staging memory is better spent on larger
  /// messages.
  std::size_t lag;
  bool lends;
  /// The elements of a chunk, and how many chunks this rank has.
  std::size_t chunk, chunks;
  /// The chunks under way. One whose memory is lent lasts until peers have finished it too.
  std::size_t depth;
};

}  // namespace qccl::detail
