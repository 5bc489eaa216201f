#pragma once

#include <cstddef>
#include <cstring>

#include "format/constants.hpp"

namespace qccl::detail {

/// An element of an array of T that may have any alignment.
template <class T>
QCCL_INLINE T read(const std::byte* array, std::size_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof value, sizeof value);
  return value;
}

}  // namespace qccl::detail
