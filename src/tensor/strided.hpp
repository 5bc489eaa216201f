#pragma once

#include <cstddef>
#include <cstdint>

#include "qccl/tensor.hpp"

namespace qccl::detail {

/// A view's bytes in row-major order: runs of `run` contiguous bytes, found by up to `max_dims`
/// nested loops. It is trivially copyable, so that a kernel can take it as an argument.
struct Strided {
  std::byte* data = nullptr;
  std::size_t run = 0;
  int dims = 0;
  // Innermost first, with neighbours merged where that keeps the order. Strides are in bytes.
  std::int64_t shape[max_dims]{};    // NOLINT(*-avoid-c-arrays)
  std::int64_t strides[max_dims]{};  // NOLINT(*-avoid-c-arrays)
};

Strided strided(const TensorView& view);

/// How a permuted view divides into matrices whose columns, and not their rows, lie together in
/// memory. Copying many rows at once uses each cache line whole.
struct Tiling {
  explicit Tiling(const Strided& view);

  /// The loop that goes from row to row, or 0 if the view is best walked a row at a time.
  int dim = 0;
  /// The runs in one row, which is all the loops inside that one.
  std::size_t columns = 1;
  /// The bytes of as many rows as share a cache line. Shorter ranges fetch lines repeatedly.
  std::size_t panel = 0;
};

}  // namespace qccl::detail
