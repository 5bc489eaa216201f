#pragma once

// Values of any dtype as doubles, converted without the library's help.

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "qccl/dtype.hpp"

namespace qccl::conformance {

using Values = std::vector<double>;
using Bytes = std::vector<std::byte>;

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// The range and precision of a dtype. 64-bit integers stop at 2^52, within a double's reach.
struct Limits {
  double lowest;
  double highest;
  /// The most that rounding changes a normal value, over that value. 0 for integers.
  double roundoff = 0;
  /// The smallest positive value.
  double tiniest = 1;

  bool floating() const { return roundoff > 0; }
};

Limits limits_of(DType dtype);

/// Rounds to nearest, ties to even. Integers must be in range.
Bytes encode(DType dtype, std::span<const double> values);
Values decode(DType dtype, std::span<const std::byte> bytes, std::size_t count);
Values rounded(DType dtype, std::span<const double> values);

/// Seeded values that the dtype holds, and whose sum over eight ranks it holds too. Floats change
/// in magnitude from block to block, and are zero at the same places whatever the seed.
Values noise(DType dtype, std::size_t count, std::size_t seed);

/// Seeded whole numbers from `lowest` to `highest`.
Values integers(double lowest, double highest, std::size_t count, std::size_t seed);

std::size_t digest(std::span<const std::byte> bytes);

}  // namespace qccl::conformance
