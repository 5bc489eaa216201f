#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "qccl/quantized.hpp"

namespace qccl {

/// Each tensor's data starts at a multiple of this from the start of a packed buffer.
inline constexpr std::size_t pack_alignment = 64;

/// The size of the buffer that `pack` writes.
std::size_t packed_bytes(const QuantizedViews& tensors);

/// Writes quantized and dense tensors, with their shapes and parameters, into one self-describing
/// buffer (docs/packed.md). Returns the part of `buffer` that it used. All are in host memory, and
/// `buffer` may be at any address.
std::span<std::byte> pack(const QuantizedViews& tensors, std::span<std::byte> buffer);

/// As above, into a new buffer.
std::vector<std::byte> pack(const QuantizedViews& tensors);

/// The tensors of a packed buffer, as read-only views into it. Throws ArgumentError unless
/// `buffer` is exactly one valid packed buffer, and allocates its result only once that is known.
std::vector<QuantizedView> unpack(std::span<const std::byte> buffer);

}  // namespace qccl
