#pragma once

#include <cstddef>

#include "quantized/layout.hpp"

// A tensor's rows are the indices of its first axis. The layouts here are valid and have one.
namespace qccl::detail {

/// Whether all rows have the same scales and zero points, however many rows there are.
inline bool rows_share_parameters(const Layout& layout) {
  return layout.axis != 0 && layout.block == 0 && !layout.has_block_shape();
}

/// A cut between rows parts no block and no byte if it is at a multiple of this.
std::size_t row_unit(const Layout& layout);

inline Layout with_rows(Layout layout, std::size_t rows) {
  layout.sizes[0] = static_cast<std::int64_t>(rows);
  return layout;
}

/// Rows [first, first + count) of a view with their parameters, in its own memory. Those that all
/// rows share stay whole. Unless the range is empty, `first` is a multiple of the row_unit. Throws
/// ArgumentError if strided parameters have a shape that cannot be cut there.
QuantizedView rows_of(const QuantizedView& view, const Layout& layout, std::size_t first,
                      std::size_t count);

}  // namespace qccl::detail
