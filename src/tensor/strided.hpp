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

}  // namespace qccl::detail
