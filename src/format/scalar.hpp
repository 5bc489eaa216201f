#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "format/constants.hpp"

/// The lane operations on one lane, and the arithmetic built on them, for the host and for CUDA.
namespace qccl::detail::scalar {

using Float = float;
using Int = std::int32_t;

QCCL_INLINE Float splat(float value) { return value; }
QCCL_INLINE Int splat(std::int32_t value) { return value; }
QCCL_INLINE Int bits(Float x) { return std::bit_cast<Int>(x); }
QCCL_INLINE Float from_bits(Int x) { return std::bit_cast<Float>(x); }
QCCL_INLINE Float to_float(Int x) { return static_cast<Float>(x); }
QCCL_INLINE Int min(Int a, Int b) { return a < b ? a : b; }
QCCL_INLINE Int max(Int a, Int b) { return a < b ? b : a; }
/// a * b + c, where the product is exact, so that it may be fused or not.
QCCL_INLINE Float add_exact_product(Float a, Float b, Float c) { return a * b + c; }
QCCL_INLINE bool all(bool mask) { return mask; }

template <int count>
QCCL_INLINE Int shift_left(Int x) {
  return static_cast<Int>(static_cast<std::uint32_t>(x) << count);
}

/// Shifts zeros in.
template <int count>
QCCL_INLINE Int shift_right(Int x) {
  return static_cast<Int>(static_cast<std::uint32_t>(x) >> count);
}

template <class V>
QCCL_INLINE V select(bool mask, V yes, V no) {
  return mask ? yes : no;
}

// The rest take float or double.

template <class V>
QCCL_INLINE V splat_like(V /*model*/, double value) {
  return static_cast<V>(value);
}

template <class V>
QCCL_INLINE V magnitude(V x) {
  return std::fabs(x);
}

template <class V>
QCCL_INLINE V negate(V x) {
  return -x;
}

template <class V>
QCCL_INLINE V copy_sign(V x, V sign) {
  return std::copysign(x, sign);
}

template <class V>
QCCL_INLINE V or_bits(V a, V b) {
  using Bits = std::conditional_t<sizeof(V) == 4, std::uint32_t, std::uint64_t>;
  return std::bit_cast<V>(std::bit_cast<Bits>(a) | std::bit_cast<Bits>(b));
}

template <class V>
QCCL_INLINE bool is_nan(V x) {
  return std::isnan(x);
}

template <class V>
QCCL_INLINE bool is_finite(V x) {
  return std::isfinite(x);
}

#include "format/floats-inl.hpp"
// These build on the above.
#include "format/blocks-inl.hpp"
#include "format/reduction-inl.hpp"

}  // namespace qccl::detail::scalar
