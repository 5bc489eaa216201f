#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "delta/checksum.hpp"
#include "delta/pieces.hpp"
#include "lossless/frame.hpp"
#include "support/memory.hpp"

// A patch takes one piece from one state to the next. docs/weights.md defines its bytes.
namespace qccl::detail {

/// The longest patch for a piece, and for its whole contents.
constexpr std::size_t patch_bound(std::size_t bytes) {
  return lossless::frame_bound(bytes + 512) + lossless::frame_bound(bytes / 8 + 8) + 32;
}

/// Holds one patch at a time, in about as much memory as a piece.
class Patch {
 public:
  explicit Patch(std::size_t largest_piece);

  /// The checksums of the piece that the patch applies to, and of what it leaves.
  Checksum before = 0, after = 0;

  /// Becomes the patch between two states of a piece, given the first one's checksum. With
  /// `follow`, which is the first state's memory, it is applied there on the way.
  void compare(DType dtype, std::span<const std::byte> from, Checksum sum_of_from,
               const std::byte* to, std::byte* follow = nullptr);
  bool changes() const { return changed_ > 0; }
  void apply(std::span<std::byte> piece) const;

  /// `to` has room for patch_bound. Returns the length. Given the `old` values it takes longer, and
  /// writes a patch that is smaller but needs them to be read.
  std::size_t write(std::byte* to, std::span<const std::byte> old = {});
  /// Calls `old` if it needs the values whose checksum is `before`. Throws lossless::Malformed.
  void read(lossless::Reader& in, const Piece& piece,
            const std::function<std::span<const std::byte>()>& old = {});

 private:
  lossless::Byte* marks() const { return reinterpret_cast<lossless::Byte*>(mask_.get()); }
  std::span<std::byte> mask() const;
  std::span<std::byte> steps() const;

  std::size_t width_ = 1, count_ = 0, changed_ = 0;
  /// A bit for each value, which is set if it has changed, and by how much each of those has.
  std::shared_ptr<std::byte> mask_, steps_;
};

}  // namespace qccl::detail
