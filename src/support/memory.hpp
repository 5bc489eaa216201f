#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace qccl::detail {

inline constexpr std::size_t cache_line = 64;

constexpr std::size_t ceil_div(std::size_t value, std::size_t unit) {
  return value / unit + (value % unit != 0 ? 1 : 0);
}

constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return ceil_div(value, unit) * unit;
}

/// Uninitialized host memory that starts on a cache line.
inline std::shared_ptr<std::byte> allocate_host(std::size_t bytes) {
  constexpr std::align_val_t alignment{cache_line};
  return {static_cast<std::byte*>(::operator new(bytes, alignment)),
          [](std::byte* memory) { ::operator delete(memory, alignment); }};
}

}  // namespace qccl::detail
