#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "codec/codec.hpp"
#include "support/arena.hpp"

namespace qccl::detail {

/// The bytes of each of a workspace's arenas.
struct Budget {
  static Budget balanced(std::size_t bytes) { return {bytes / 2, bytes / 8, bytes / 8, bytes / 4}; }
  /// For a window as wide as can be.
  static Budget for_long_links(std::size_t bytes) {
    return {bytes / 32 * 26, bytes / 32 * 4, bytes / 32, bytes / 32};
  }
  /// For NCCL, where every chunk costs launches.
  static Budget for_large_chunks(std::size_t bytes) {
    return {bytes / 32 * 24, bytes / 32 * 6, bytes / 32, bytes / 32};
  }

  std::size_t staging, scratch, ranges, parameters;
};

/// A device's codec and the bounded memory that a team uses there.
struct Workspace {
  Workspace(Device device, const std::shared_ptr<Codec>& codec, Arena::Allocate staging,
            Budget budget, std::size_t chunk_bytes)
      : device(device),
        codec(codec),
        chunk_bytes(chunk_bytes),
        staging(std::move(staging), budget.staging),
        scratch(memory_of(codec), budget.scratch),
        ranges(memory_of(codec), budget.ranges),
        parameters(memory_of(codec),
                   budget.parameters - std::min(budget.parameters, sizeof(std::uint32_t))),
        faults(memory_of(codec), sizeof(std::uint32_t)) {
    if (device == Device::cpu) return;
    // A captured graph keeps its addresses, and nothing may be allocated during a capture.
    for (Arena* arena : {&this->staging, &scratch, &ranges, &parameters, &faults})
      arena->reserve(arena->limit());
  }

  Device device;
  std::shared_ptr<Codec> codec;
  std::size_t chunk_bytes;
  /// The slots of the chunks in flight.
  Arena staging;
  /// Contiguous copies of strided operands, for the length of a step.
  Arena scratch;
  /// The ranges and fresh parameters of a tensor that is being requantized.
  Arena ranges;
  /// Peers' scales and zero points, where every chunk needs them all.
  Arena parameters;
  /// A word that kernels set on finding a bad scale, and that a vote reads beside the call.
  Arena faults;

 private:
  static Arena::Allocate memory_of(const std::shared_ptr<Codec>& codec) {
    return [codec](std::size_t bytes) { return codec->allocate(bytes); };
  }
};

}  // namespace qccl::detail
