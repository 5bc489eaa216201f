#pragma once

#include <cstddef>

#include "format/table.hpp"
#include "qccl/format.hpp"

// The sizes of the lossy formats. An encoded range is its codes, padded to whole blocks, followed
// by one header for each block. docs/formats.md gives the bytes.

namespace qccl::detail {

inline constexpr int min_block = 32;
inline constexpr int max_block = 256;

/// Bits of one value's code, or 0 for `exact`, which has no codes.
constexpr std::size_t code_bits(Encoding encoding) {
  const FormatRow row = row_of(encoding);
  return static_cast<std::size_t>(row.low_bits) + static_cast<std::size_t>(row.high_bits);
}

/// Bytes of one block's header.
constexpr std::size_t header_bytes(Encoding encoding) { return row_of(encoding).header_bytes; }

/// Blocks that `count` values occupy.
constexpr std::size_t block_count(Format format, std::size_t count) {
  const auto block = static_cast<std::size_t>(format.block);
  return count / block + (count % block != 0 ? 1 : 0);
}

/// Bytes that the codes of `count` values take, which is where their headers start.
constexpr std::size_t code_bytes(Format format, std::size_t count) {
  return block_count(format, count) *
         (static_cast<std::size_t>(format.block) / 8 * code_bits(format.encoding));
}

/// Bytes that `count` values take in a lossy format: a multiple of 4.
constexpr std::size_t encoded_bytes(Format format, std::size_t count) {
  return code_bytes(format, count) + block_count(format, count) * header_bytes(format.encoding);
}

}  // namespace qccl::detail
