#pragma once

#include <array>
#include <cstddef>

#include "lossless/plane.hpp"
#include "qccl/format.hpp"

// A frame is cut into sections, each of which is turned into planes with codes of their own.
namespace qccl::detail::lossless {

/// The most values in a section. Its planes stay in the second-level cache.
inline constexpr std::size_t section_values = 32768;

struct Scratch {
  template <std::size_t bytes>
  struct alignas(group) Room : std::array<Byte, bytes + plane_padding> {};

  std::array<Room<section_values>, 8> planes;
  Room<spare_bytes(section_values)> spare;
  /// A byte for each block: its mean or its zero point.
  Room<section_values / 32> offsets;
  Room<section_values * sizeof(float)> dividends;
};

/// A section of whole groups of plain values.
struct ValueSection {
  Values values;
  /// If not 0, the values are fp32, and may be short values that were divided by it.
  unsigned divisor = 0;

  std::size_t bytes(std::size_t count) const { return count * values.width; }
  /// Returns false, quickly, if the values look like noise.
  bool write(const Byte* from, std::size_t count, Scratch& scratch, Writer& out) const;
  void read(Reader& in, std::size_t count, Scratch& scratch, Byte* to) const;
};

/// Whole blocks of an encoded range in an affine format. The codes' distribution is centred on
/// their block's zero point, so it is taken from them.
struct AffineSection {
  Format format;
  /// The values in the whole range, and the first one of this section.
  std::size_t total;
  std::size_t first;
  /// Without them it is just the codes of a tensor that is already quantized.
  bool has_headers = true;

  /// These take the whole range, whose headers must be there already.
  void write(const Byte* range, std::size_t count, Scratch& scratch, Writer& out) const;
  void read(Reader& in, std::size_t count, Scratch& scratch, Byte* range) const;

  /// A stretch of the range that holds `bits` of each code, from bit `shift` up.
  struct Fields {
    std::size_t bits, shift, offset, bytes;
  };
  /// The second has no bits unless the format has a high plane.
  std::array<Fields, 2> fields(std::size_t count) const;
};

}  // namespace qccl::detail::lossless
