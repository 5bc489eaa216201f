#pragma once

#include <cstdint>

#include "qccl/dtype.hpp"

// Which dtypes may hold codes and parameters, and the values that they may take.
namespace qccl::detail {

constexpr bool is_fp8(DType dtype) {
  return dtype == DType::float8_e4m3fn || dtype == DType::float8_e5m2;
}

constexpr bool is_float_code(DType dtype) { return is_fp8(dtype) || dtype == DType::float4_e2m1fn; }

inline constexpr float e2m1_over_e5m2 = 0x1p14F;
inline constexpr float least_normal_e4m3 = 0x1p-6F;
/// Below this, the reciprocal of its product with the least scale of a block would overflow.
inline constexpr float least_tensor_scale = 0x1p-120F;

/// The integers from `lowest` to `highest`, both included.
struct IntegerRange {
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
};

/// The values that a code stands for before scaling, or {0, 0} if `dtype` cannot hold codes.
constexpr IntegerRange code_range(DType dtype) {
  switch (dtype) {
    case DType::int4:
      return {-8, 7};
    case DType::uint4:
      return {0, 15};
    case DType::int8:
      return {INT8_MIN, INT8_MAX};
    case DType::uint8:
      return {0, UINT8_MAX};
    case DType::int32:
      return {INT32_MIN, INT32_MAX};
    case DType::float4_e2m1fn:
      return {-6, 6};
    case DType::float8_e4m3fn:
      return {-448, 448};
    case DType::float8_e5m2:
      return {-57344, 57344};
    default:
      return {};
  }
}

/// The largest bits, sign aside, that a parameter of this float dtype may have, or 0 if it cannot
/// hold scales. They are those of a number that is finite in fp32, but for 8-bit scales, whose NaN
/// is how their formats mark a block that is not finite.
constexpr std::uint64_t largest_parameter_bits(DType dtype) {
  switch (dtype) {
    case DType::float8_e8m0fnu:
    case DType::float8_e4m3fn:
      return 0x7f;
    case DType::float16:
      return 0x7bff;
    case DType::bfloat16:
      return 0x7f7f;
    case DType::float32:
      return 0x7f7f'ffff;
    case DType::float64:  // Just below 2^128 - 2^103, which rounds to Inf.
      return 0x47ef'ffff'efff'ffff;
    default:
      return 0;
  }
}

constexpr bool holds_codes(DType dtype) { return code_range(dtype).highest != 0; }
constexpr bool holds_scales(DType dtype) { return largest_parameter_bits(dtype) != 0; }
constexpr bool holds_zero_points(DType dtype) {
  return dtype == DType::int8 || dtype == DType::uint8 || dtype == DType::int32 ||
         dtype == DType::int64 || is_compressible(dtype);
}

/// The codes that a zero point of type `stored` can name.
constexpr IntegerRange zero_point_range(DType codes, DType stored) {
  const IntegerRange a = code_range(codes);
  IntegerRange b = stored == DType::int64 ? a : code_range(stored);
  if (is_compressible(stored)) {
    const int significand = stored == DType::float32 ? 24 : stored == DType::float16 ? 11 : 8;
    b = {-(1 << significand), 1 << significand};
  }
  return {a.lowest > b.lowest ? a.lowest : b.lowest, a.highest < b.highest ? a.highest : b.highest};
}

/// Which bits a parameter may have. Comparing bits does not depend on the caller's flush-to-zero
/// mode, and wrapping makes it one unsigned comparison, for signed and unsigned values alike.
struct ValidBits {
  static constexpr ValidBits of_float(DType dtype) {
    return {UINT64_MAX >> (65 - bits_of(dtype)), 0, largest_parameter_bits(dtype)};
  }

  static constexpr ValidBits of_zero_point(DType codes, DType stored) {
    if (is_compressible(stored)) return of_float(stored);
    const auto [lowest, highest] = zero_point_range(codes, stored);
    return {UINT64_MAX >> (64 - bits_of(stored)), static_cast<std::uint64_t>(lowest),
            static_cast<std::uint64_t>(highest - lowest)};
  }

  template <class Bits>
  constexpr bool hold(Bits bits) const {
    return static_cast<Bits>((bits - static_cast<Bits>(lowest)) & static_cast<Bits>(mask)) <=
           static_cast<Bits>(width);
  }

  std::uint64_t mask, lowest, width;
};

}  // namespace qccl::detail
