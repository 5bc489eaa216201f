#pragma once

#include <array>
#include <cstddef>

#include "codec/stages.hpp"
#include "support/memory.hpp"

// Stores that bypass the cache, and so need not read the lines that they replace.

namespace qccl::detail {

/// Copies bytes, and makes them visible to other threads as ordinary stores would.
void stream_copy(const std::byte* from, std::byte* to, std::size_t bytes);

/// Copies bytes by ordinary stores. Unlike memcpy, it is quick wherever the two ranges lie.
void cached_copy(const std::byte* from, std::byte* to, std::size_t bytes);

/// Streams a range that is produced a tile at a time. Tiles need not end on a cache line: the
/// bytes after the last whole line wait for the next tile.
class TileStream {
 public:
  /// Where the next tile is to be produced.
  std::byte* tile() { return buffer_.data() + cache_line; }
  /// Sends the tile, of at least a cache line, to `to`, which follows on from the last one.
  void push(std::byte* to, std::size_t bytes);
  /// Ends the range.
  void flush();

 private:
  /// The bytes that wait lie just before the tile.
  alignas(cache_line) std::array<std::byte, cache_line + max_tile * sizeof(float)> buffer_;
  std::size_t waiting_ = 0;
  std::byte* end_ = nullptr;
};

}  // namespace qccl::detail
