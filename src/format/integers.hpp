#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "format/constants.hpp"

namespace qccl::detail {

/// The exact reduction of one integer element: widen each term, combine them in order, finish.
template <Op op, class T>
struct IntegerRule {
  using Stored = T;
  /// An average is summed where it is exact. A double is, for 2^21 terms of 32 bits, and so is the
  /// integer part of its quotient; unlike an integer, it has a vector division.
  using Wide =
      std::conditional_t<op != Op::avg, T, std::conditional_t<sizeof(T) == 8, __int128_t, double>>;

  QCCL_INLINE static Wide widen(T term) { return term; }

  QCCL_INLINE static Wide combine(Wide a, Wide b) {
    // Unsigned even after promotion, so that it wraps.
    using Wrapping = std::make_unsigned_t<decltype(+T{})>;
    if constexpr (op == Op::sum) {
      return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
    } else if constexpr (op == Op::product) {
      return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
    } else if constexpr (op == Op::avg) {
      return a + b;
    } else {
      return (a < b) == (op == Op::min) ? a : b;
    }
  }

  QCCL_INLINE static T finish(Wide result, std::size_t terms) {
    return static_cast<T>(op == Op::avg ? result / static_cast<Wide>(terms) : result);
  }
};

/// SUM and MAX of bools are "or"; PRODUCT and MIN are "and". Any byte but 0 is true.
template <Op op>
struct BoolRule : IntegerRule<op == Op::sum || op == Op::max ? Op::max : Op::min, std::uint8_t> {
  QCCL_INLINE static std::uint8_t widen(std::uint8_t term) { return term != 0 ? 1 : 0; }
};

}  // namespace qccl::detail
