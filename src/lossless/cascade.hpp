#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "lossless/kernels.hpp"

namespace qccl::detail::lossless {

/// How to code a plane. Each byte's low bits, which are noise, travel as they are. The rest goes
/// through levels, each of which codes the commonest symbols that the ones before have left. That
/// is within a few percent of a Huffman code, and needs only comparisons and shuffles of vectors.
struct Cascade {
  static constexpr std::size_t most_levels = 8;

  std::size_t low_bits = 0;
  std::size_t depth = 0;
  std::array<Level, most_levels> room;

  /// Empty if the plane is best left as it is.
  std::span<const Level> levels() const { return {room.data(), depth}; }
};

/// Whether a sample of `count` bytes, `stride` apart, takes nearly all values alike.
bool looks_random(const Byte* bytes, std::size_t count, std::size_t stride = 1);

/// The cheapest cascade for a sample of the plane. It is worked out in integers, so that every
/// machine chooses the same.
Cascade choose_cascade(const Byte* plane, std::size_t count);

}  // namespace qccl::detail::lossless
