#pragma once

#include <cstdint>

#include "format/constants.hpp"

namespace qccl::detail {

/// Divides by multiplying: a GPU has no instruction for division, and a CPU's is slow.
struct Divisor {
  static constexpr Divisor of(std::uint64_t value) { return {value, UINT64_MAX / value}; }

  std::uint64_t value;
  std::uint64_t reciprocal;
};

struct Division {
  std::uint64_t quotient;
  std::uint64_t remainder;
};

QCCL_INLINE Division divide(std::uint64_t value, Divisor by) {
#ifdef __CUDA_ARCH__
  const std::uint64_t estimate = __umul64hi(value, by.reciprocal);
#else
  const auto estimate = static_cast<std::uint64_t>(__uint128_t{value} * by.reciprocal >> 64);
#endif
  // The reciprocal is low by at most 1, so the estimate is too.
  const std::uint64_t rest = value - estimate * by.value;
  return rest < by.value ? Division{estimate, rest} : Division{estimate + 1, rest - by.value};
}

}  // namespace qccl::detail
