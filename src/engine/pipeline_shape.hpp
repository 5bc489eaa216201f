#pragma once

#include <cstddef>

#include "engine/call_context.hpp"
#include "engine/payload.hpp"

namespace qccl::detail {

/// How a plan is cut into chunks, and what each takes. All ranks cut alike.
struct PipelineShape {
  PipelineShape(const Team& team, const Plan& plan, const Payload& payload);
  /// As above, but with room for frames if the call is to have them.
  PipelineShape(const CallContext& context, const Plan& plan, const Payload& payload);

  /// A round's transfers go in this many batches, one after another.
  std::size_t waves;
  bool lends;
  /// How often a chunk waits for its peers. One whose memory is lent waits once more, for them to
  /// finish with it.
  std::size_t waits;
  /// The fewest chunks under way that keep the link and the codec busy: two for each wait. With
  /// waves, and on NCCL where each batch costs a launch, memory is better spent on one large chunk.
  std::size_t depth;
  /// The elements of a chunk, and how many chunks there are.
  std::size_t chunk = 0, chunks = 0;
  /// The most staging memory that a chunk takes on any rank.
  std::size_t chunk_bytes = 0;
  /// Whether it has frames, which then take the second half of that memory.
  bool framed = false;
  /// Unless 0, the choice of frames rests on how long such calls take, and this is its size.
  std::size_t timed_bytes = 0;

 private:
  void cut(const Plan& plan, const Payload& payload, std::size_t elements);
};

}  // namespace qccl::detail
