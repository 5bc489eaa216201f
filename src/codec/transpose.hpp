#pragma once

#include <cstddef>
#include <cstdint>

namespace qccl::detail {

/// Rows of contiguous elements, each `pitch` bytes after the one before.
template <class Byte>
struct Matrix {
  Byte* data;
  std::int64_t pitch;
};

/// Whether `transpose` takes `rows` x `columns` elements of `element` bytes: each side must fill a
/// vector of 16 bytes.
constexpr bool transposes(std::size_t element, std::int64_t rows, std::int64_t columns) {
  const bool is_lane = element == 1 || element == 2 || element == 4 || element == 8;
  return is_lane && (rows < columns ? rows : columns) * static_cast<std::int64_t>(element) >= 16;
}

/// Makes the columns of `from`, which has `rows` x `columns` elements, the rows of `to`.
void transpose(std::size_t element, Matrix<const std::byte> from, Matrix<std::byte> to,
               std::int64_t rows, std::int64_t columns);

}  // namespace qccl::detail
