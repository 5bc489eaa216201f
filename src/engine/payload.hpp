#pragma once

#include <cstddef>
#include <span>

#include "engine/workspace.hpp"
#include "lossless/frame.hpp"
#include "plan/plan.hpp"

namespace qccl::detail {

/// One pass of a plan: the same stretch of each of its ranges.
struct Chunk {
  const Plan& plan;
  std::size_t size;
  std::size_t index;
  /// Where each of the plan's slots is. A step that fills a null one has been done.
  std::span<std::byte* const> slots;

  /// This chunk's elements in a range of `count`.
  Range of(std::size_t count) const { return chunk_of(count, size, index); }
};

/// What a plan's slots hold and its steps compute.
class Payload {
 public:
  Payload(Workspace& workspace, Stream stream, bool bundles = false)
      : workspace(workspace), stream(stream), bundles(bundles) {}
  virtual ~Payload() = default;

  /// The size of `count` elements in `slot`.
  virtual std::size_t bytes(const Slot& slot, std::size_t count) const = 0;

  /// What the lossless stage should take the slot's bytes for.
  virtual lossless::Content content(const Slot& slot) const = 0;

  /// Bounds for a chunk of `count` elements that are the same on all ranks.
  struct Footprint {
    std::size_t raw_slot;
    std::size_t other_slot;
    std::size_t scratch;
  };
  virtual Footprint footprint(std::size_t count) const = 0;

  /// The caller's memory that can stand in for `part` of `slot`, or null.
  virtual std::byte* home(const Slot& slot, Range part) const = 0;

  virtual void run(std::span<const Step> steps, const Chunk& chunk) = 0;

  Workspace& workspace;
  const Stream stream;
  /// Whether each bundle goes as one message, which is the same on all ranks. Its slots may then
  /// have to be copied to be adjacent.
  const bool bundles;
};

}  // namespace qccl::detail
