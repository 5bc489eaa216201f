#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lossless/stream.hpp"
#include "support/memory.hpp"

// The loops of the lossless codec. They work on planes, which hold one byte of each value, in
// whole groups. So a plane has room up to the end of its last group, and `plane_padding` beyond.
// Nothing needs alignment, and every instruction set gives the same bytes.
namespace qccl::detail::lossless {

/// One bit of each of a group's bytes makes a little-endian word, the first byte's lowest.
inline constexpr std::size_t group = 64;
using Word = std::uint64_t;

inline constexpr std::size_t plane_padding = 9 * group;

/// The bytes that `bits` bits of each of `count` bytes take, as that many words for each group.
constexpr std::size_t word_bytes(std::size_t count, std::size_t bits) {
  return ceil_div(count, group) * bits * sizeof(Word);
}

/// A code of a few bits for each byte: 0 if the byte escapes, and otherwise 1 + its index among
/// the symbols.
struct Level {
  static constexpr std::size_t most_bits = 3;

  std::size_t bits = 0;
  std::array<Byte, (1 << most_bits) - 1> symbols{};

  std::size_t size() const { return (std::size_t{1} << bits) - 1; }
};

/// How values lie in memory.
struct Values {
  /// Bytes a value: 1, 2, 4 or 8.
  std::size_t width = 1;
  /// Their top 16 bits, or all 8, are rotated left by one, so that the last plane starts with the
  /// exponent and the sign joins the noise of the mantissa.
  bool floats = false;
};

struct KeyRange {
  Byte lowest, highest;
};

struct Kernels {
  /// Between values, of which there are whole groups, and their planes, the lowest first.
  void (*split)(const Byte* from, std::size_t count, Values values, Byte* const* planes);
  void (*join)(const Byte* const* planes, std::size_t count, Values values, Byte* to);

  /// Writes the plane's codes, and moves the bytes that escape to its start. Returns their number.
  std::size_t (*select)(Byte* plane, std::size_t count, const Level& level, Byte* codes);
  std::size_t (*count_escapes)(const Byte* codes, std::size_t count, std::size_t bits);
  /// Undoes `select`, given a plane that ends with its `escapes` bytes that escaped.
  void (*merge)(const Byte* codes, const Level& level, std::size_t escapes, Byte* plane,
                std::size_t count);

  /// Shifts each byte's low bits out into words, or back in from them.
  void (*shift_out)(Byte* plane, std::size_t count, std::size_t bits, Byte* words);
  void (*shift_in)(const Byte* words, std::size_t bits, Byte* plane, std::size_t count);

  /// Subtracts from each group the rounded mean of its bytes that are not zero.
  void (*center)(Byte* plane, std::size_t count, Byte* means);
  /// Adds an offset to each block, of a multiple of 32 bytes, and keeps the bits of `mask`.
  void (*offset)(const Byte* from, std::size_t count, const Byte* offsets, std::size_t block,
                 Byte mask, Byte* to);

  /// Between a plane and fields of 1, 2, 4 or 8 bits, the first lowest, which hold each byte's bits
  /// from `shift` up. `unpack` keeps the bits below those. The fields need a plane's padding too.
  void (*unpack)(const Byte* fields, std::size_t bits, std::size_t shift, Byte* plane,
                 std::size_t count);
  void (*pack)(const Byte* plane, std::size_t count, std::size_t bits, std::size_t shift,
               Byte* fields);

  /// For each float, finds one that `divide` turns into it, with low bits of zero if it can.
  /// Returns false if some float has none.
  bool (*multiply)(const Byte* from, std::size_t count, float divisor, Byte* to);
  /// Returns false if a quotient is NaN, whose bits would depend on the processor.
  bool (*divide)(Byte* floats, std::size_t count, float divisor);

  /// Sets a bit for each value that differs, in whole groups.
  void (*compare)(const Byte* a, const Byte* b, std::size_t count, std::size_t width, Byte* words);
  /// Lists the bits that are set among `count`, and returns their number. It may write a group
  /// more.
  std::size_t (*locate)(const Byte* words, std::size_t count, std::uint16_t* positions);
  /// Among the values whose key is in the range, lists the ranks of those whose bit is set, and
  /// returns their number.
  std::size_t (*rank_marks)(const Byte* keys, std::size_t count, KeyRange range, const Byte* marks,
                            std::uint32_t* ranks);
  /// Sets the bits of those ranks, which ascend. Returns false if there are not so many values.
  bool (*mark_ranks)(const Byte* keys, std::size_t count, KeyRange range,
                     std::span<const std::uint32_t> ranks, Byte* marks);
};

/// For the best instruction set that this machine has.
const Kernels& kernels();

}  // namespace qccl::detail::lossless
