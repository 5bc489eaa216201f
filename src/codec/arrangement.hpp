#pragma once

#include <cstddef>
#include <cstdint>

#include "qccl/dtype.hpp"

// A list of tensors does not travel as it lies. It is first arranged: converted to fp32, equalized,
// and sorted into a section for each format, with each tensor padded to whole blocks.
//
// In reduce_scatter and all_gather the list has a part for each rank, which holds a shard of each
// tensor. Each section then holds its share of every part, so that it can have a plan of its own:
//
//     the list    | A0 b0 C0 | A1 b1 C1 |
//     arranged    | b0. b1. | A0.. C0. A1.. C1. |
namespace qccl::detail {

/// Every tensor's arranged values start on a multiple of this.
inline constexpr std::size_t least_alignment = 4;

/// Where one tensor is, if the list has one part.
struct ArrangedTensor {
  /// Its values in the list.
  std::size_t offset, count;
  /// Its arranged values, padding included, and those of its section.
  std::size_t start, end, section_start, section_size;
  std::size_t columns;
  /// Indices into Scales: of the whole tensor's peak, and of the first column's and the first row's
  /// entries. The last two are 0 where there are none.
  std::size_t top, first_column, first_row;
  /// How far those two move on from one part to the next.
  std::size_t column_step, row_step;
  /// A power of two, which multiplies a tensor whose rows have no scales.
  float weight;
};

/// Arrays with an entry for the whole list, then for each tensor and each of its columns and rows.
struct Scales {
  static constexpr std::size_t entry_bytes = 5 * sizeof(float) + sizeof(std::uint16_t);

  /// Lays the arrays out in `count * entry_bytes` of memory. They start as zeros.
  static Scales in(std::byte* memory, std::size_t count) {
    auto* const peaks = reinterpret_cast<std::uint32_t*>(memory);
    auto* const floats = reinterpret_cast<float*>(peaks + 2 * count);
    return {count,
            peaks,
            peaks + count,
            reinterpret_cast<std::uint16_t*>(floats + 3 * count),
            floats,
            floats + count,
            floats + 2 * count};
  }

  std::size_t count;
  /// The magnitude_bits of the largest value: in the calls since the last update, and in the call
  /// that makes the next one. A NaN counts as infinity.
  std::uint32_t *peaks, *latest;
  /// The peaks that ranks exchange and merge, as bfloat16.
  std::uint16_t* reported;
  /// The merged peak over its tensor's, at the last update at which it was not zero.
  float* previous;
  float* scales;
  /// The reciprocals of the scales.
  float* gains;
};

/// A list's tensors, in their arranged order, and their scales. None is empty.
struct Arrangement {
  const ArrangedTensor* tensors;
  std::size_t tensor_count;
  /// The values in one part of the list.
  std::size_t part_count;
  Scales scales;
};

/// Moves a range of arranged values from a list, or back to it.
struct Rearrangement {
  Arrangement arrangement;
  DType dtype;
  /// The parts that the list has, and the rank of its first.
  std::size_t parts = 1, first_part = 0;
  /// Whether the values that leave the list raise the peaks.
  bool observes = false;
  /// The finite values that return to the list saturate at this.
  float limit = 0;

  /// The address of the list's value number `origin`.
  std::byte* list = nullptr;
  std::size_t origin = 0;
  /// The range, whose ends are multiples of least_alignment, and its address. If that is null, the
  /// values are only observed.
  std::size_t first = 0, count = 0;
  std::byte* arranged = nullptr;
};

}  // namespace qccl::detail
