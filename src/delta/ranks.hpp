#pragma once

#include <cstddef>
#include <span>

#include "lossless/stream.hpp"

// Says which of a piece's values have changed, to a reader who has the old ones.
//
// A step of training is about as large for every weight, so it changes the bits of small weights
// far more often than those of large ones. The values are therefore sorted into a few classes by
// their old exponent, and a change is named by its rank in its class. That takes about two thirds
// of the bits that its position does.
namespace qccl::detail {

/// `marks` has a bit for each of the `old` values, of which at most one in eight is set.
void write_ranks(std::span<const std::byte> old, std::size_t width, const lossless::Byte* marks,
                 lossless::Writer& out);

/// Fills `marks`, whose last word may get bits beyond the values. Throws lossless::Malformed.
void read_ranks(lossless::Reader& in, std::span<const std::byte> old, std::size_t width,
                lossless::Byte* marks);

}  // namespace qccl::detail
