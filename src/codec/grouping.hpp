#pragma once

#include <array>
#include <cstddef>

#include "codec/divisor.hpp"
#include "support/memory.hpp"

namespace qccl::detail {

/// An element's group, and how far its neighbours go on in the same way.
struct Place {
  std::size_t group;
  /// The elements from this one on that are in its group.
  std::size_t left;
  /// Those that are in its row, where each run has the group after that of the run before.
  std::size_t left_in_row;
};

/// Which scale each element of a tensor has. The tensor is seen as a few axes, each cut into blocks
/// of which the last may be short, and the groups count those blocks in row-major order.
///
/// A *row* is the innermost axis, and a *run* one of its blocks. A *band* is a block of the
/// outermost axis, so it is a range of elements that has a range of groups to itself. After the
/// last band the groups start again, which is how channels that interleave need only one axis.
struct Grouping {
  struct Axis {
    static constexpr Axis of(std::size_t size, std::size_t block) {
      return {Divisor::of(size), Divisor::of(block), ceil_div(size, block)};
    }

    Divisor size;
    Divisor block;
    std::size_t blocks;
  };

  static constexpr std::size_t max_axes = 4;
  /// More elements than any tensor has.
  static constexpr std::size_t endless = std::size_t{1} << 62;

  /// Runs of `run` elements, which go to `groups` groups in turn.
  static constexpr Grouping in_turn(std::size_t run, std::size_t groups) {
    Grouping grouping;
    if (groups > 1) grouping.axes[0] = Axis::of(run * groups, run);
    grouping.axes[0].blocks = groups;
    return grouping;
  }

  constexpr std::size_t run() const { return axes[0].block.value; }
  constexpr std::size_t row() const { return axes[0].size.value; }
  constexpr std::size_t bands() const { return axes[dims - 1].blocks; }
  constexpr std::size_t groups() const { return bands() * band_groups(); }

  constexpr std::size_t band_groups() const {
    std::size_t count = 1;
    for (std::size_t d = 0; d + 1 < dims; ++d) count *= axes[d].blocks;
    return count;
  }

  constexpr std::size_t band_elements() const {
    std::size_t count = axes[dims - 1].block.value;
    for (std::size_t d = 0; d + 1 < dims; ++d) count *= axes[d].size.value;
    return count;
  }

  /// Whether the groups start again within `count` elements.
  constexpr bool repeats_within(std::size_t count) const {
    return bands() < ceil_div(count, band_elements());
  }

  /// The grouping of `count` bands, at least one, that start anywhere.
  constexpr Grouping of_bands(std::size_t count) const {
    Grouping part = *this;
    const std::size_t block = axes[dims - 1].block.value;
    part.axes[dims - 1] = Axis::of(count * block, block);
    return part;
  }

  QCCL_INLINE Place place_of(std::size_t element) const {
    Division along = divide(element, axes[0].size);
    const Division in_row = divide(along.remainder, axes[0].block);
    const std::size_t in_run = run() - in_row.remainder;
    const std::size_t left_in_row = row() - along.remainder;
    std::size_t group = in_row.quotient;
    QCCL_ROLLED
    for (std::size_t d = 1, stride = 1; d < dims; ++d) {
      stride *= axes[d - 1].blocks;
      along = divide(along.quotient, axes[d].size);
      group += stride * divide(along.remainder, axes[d].block).quotient;
    }
    return {group, in_run < left_in_row ? in_run : left_in_row, left_in_row};
  }

  /// Innermost first. By default there is one group.
  std::array<Axis, max_axes> axes{Axis::of(endless, endless)};
  std::size_t dims = 1;
};

}  // namespace qccl::detail
