#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "lossless/stream.hpp"
#include "qccl/dtype.hpp"
#include "qccl/format.hpp"

// The lossless codec. It turns any bytes into a frame, which says how it was coded and where it
// ends, but not how many bytes it holds. docs/lossless.md defines it.
namespace qccl::detail::lossless {

/// What the bytes are likely to be. A wrong guess costs only size.
struct Content {
  enum class Kind : std::uint8_t { noise, integers, floats, encoded, nibbles };

  Kind kind = Kind::noise;
  /// The bytes of a value, or the Encoding of an encoded range.
  std::uint8_t type = 0;
  /// The block of an encoded range. For fp32, what the values may have been divided by, or 0.
  std::uint16_t parameter = 0;

  /// Values that may be averages over `divisor` ranks.
  static Content of(DType dtype, std::size_t divisor = 1);
  /// One range in a lossy format: its codes, and then its headers.
  static Content of(Format format);

  friend bool operator==(Content, Content) = default;
};

/// The longest frame for `bytes`. From 1 KiB up, that is under 1% more.
constexpr std::size_t frame_bound(std::size_t bytes) { return bytes + bytes / 4096 + 8; }

// A thread that calls these keeps 0.4 MiB of working memory.

/// Writes a frame to `to`, which has room for frame_bound, and returns its length.
std::size_t compress(std::span<const std::byte> from, Content content, std::byte* to);

/// Reads the frame that fills `to`. Throws Malformed, and then leaves `to` undefined.
void decompress(Reader& from, std::span<std::byte> to);

/// The same for a frame at the start of a message from `rank`. Returns the frame's length, and
/// throws TransportError.
std::size_t decompress_from(int rank, std::span<const std::byte> message, std::span<std::byte> to);

}  // namespace qccl::detail::lossless
