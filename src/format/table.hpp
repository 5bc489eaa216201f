#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "qccl/format.hpp"

// The one list of formats. Their names, sizes, kernels, tests and benchmarks all follow from it.
// CONTRIBUTING.md says how to add one.

namespace qccl::detail {

/// Formats of one family share their arithmetic, which is in a file of families/.
enum class Family : std::uint8_t { none, bfloat, half, e4m3, symmetric, affine };

/// What the library knows of a format. The constructor makes a row state all of it.
struct FormatRow {
  constexpr FormatRow(std::string_view name, Family family, int low_bits, int high_bits,
                      std::size_t header_bytes, float largest_code, float half_gap,
                      double error_bound)
      : name(name),
        family(family),
        low_bits(low_bits),
        high_bits(high_bits),
        header_bytes(header_bytes),
        largest_code(largest_code),
        half_gap(half_gap),
        error_bound(error_bound) {}

  std::string_view name;
  Family family;
  /// A plane is an array with a field of one width for each value. A code is cut into a low plane
  /// and, if its width is not a power of two, a high plane, so that no field straddles a byte.
  int low_bits;
  int high_bits;
  /// 4 if each block has a header that holds its scale, or 0 if values travel with no scale.
  std::size_t header_bytes;
  /// The largest magnitude that a code can have, in units of its block's scale.
  float largest_code;
  /// Half the widest gap between codes, in the same units. With no scale, the unit is the value.
  float half_gap;
  /// As qccl::error_bound.
  double error_bound;
};

// An enumerator without a row must not compile.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"

/// Nothing if `encoding` is not an enumerator.
constexpr std::optional<FormatRow> find_row(Encoding encoding) {
  using enum Family;
  using Row = FormatRow;
  // Covers the rounding of the scale, of its reciprocal and of the two products with them.
  constexpr double slack = 1.001;
  // clang-format off
  switch (encoding) {
    // The columns: name, family, low and high bits, header bytes, largest code, half gap, bound.
    case Encoding::exact: return Row("exact", none,       0, 0, 0,     0,    0, 0);
    case Encoding::bf16:  return Row("bf16",  bfloat,    16, 0, 0, 0x1.FEp127F, 0x1p-8F, 0x1p-8);
    case Encoding::fp16:  return Row("fp16",  half,      16, 0, 4, 65504,   16, 0x1p-11);
    case Encoding::int8:  return Row("int8",  symmetric,  8, 0, 4,   127, 0.5F, slack / 254);
    case Encoding::qint8: return Row("qint8", affine,     8, 0, 4,   255, 0.5F, slack / 255);
    case Encoding::fp8:   return Row("fp8",   e4m3,       8, 0, 4,   448,   16, slack / 28);
    case Encoding::int6:  return Row("int6",  affine,     4, 2, 4,    63, 0.5F, slack / 63);
    case Encoding::int4:  return Row("int4",  affine,     4, 0, 4,    15, 0.5F, slack / 15);
    case Encoding::int3:  return Row("int3",  affine,     2, 1, 4,     7, 0.5F, slack / 7);
    case Encoding::int2:  return Row("int2",  affine,     2, 0, 4,     3, 0.5F, slack / 3);
  }
  // clang-format on
  return std::nullopt;
}

#pragma GCC diagnostic pop

/// Enumerators are numbered from 0, which is `exact`, with no gaps.
inline constexpr std::size_t lossy_count = [] {
  std::size_t count = 0;
  while (find_row(static_cast<Encoding>(count + 1))) ++count;
  return count;
}();

/// The lossy encoding at an index below lossy_count.
constexpr Encoding lossy_encoding(std::size_t index) { return static_cast<Encoding>(index + 1); }

/// `encoding` is an enumerator.
constexpr FormatRow row_of(Encoding encoding) {
  return find_row(encoding).value();  // NOLINT(bugprone-unchecked-optional-access)
}

/// A row as compile-time constants, which is also the only way that device code can read it.
template <Encoding encoding>
struct Constants {
  static constexpr Family family = row_of(encoding).family;
  static constexpr int low_bits = row_of(encoding).low_bits;
  static constexpr int high_bits = row_of(encoding).high_bits;
  static constexpr int code_bits = low_bits + high_bits;
  static constexpr std::size_t header_bytes = row_of(encoding).header_bytes;
  static constexpr bool scaled = header_bytes != 0;
  static constexpr float largest_code = row_of(encoding).largest_code;
  /// A little over the half gap: the most that rounding to a code changes a value.
  static constexpr float largest_error = 0x1.02p0F * row_of(encoding).half_gap;

  static_assert(header_bytes == 0 || header_bytes == sizeof(float), "a header is one Int lane");
};

}  // namespace qccl::detail
