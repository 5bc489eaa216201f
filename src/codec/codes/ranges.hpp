#pragma once

#include <cstdint>

#include "qccl/dtype.hpp"

// Which dtypes may hold codes and parameters, and the values that they may take.
namespace qccl::detail {

constexpr bool is_fp8(DType dtype) {
  return dtype == DType::float8_e4m3fn || dtype == DType::float8_e5m2;
}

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
    case DType::float8_e4m3fn:
      return {-448, 448};
    case DType::float8_e5m2:
      return {-57344, 57344};
    default:
      return {};
  }
}

/// The bit patterns that convert to a positive finite fp32 number, or {0, 0} if `dtype` cannot hold
/// scales. Comparing bits does not depend on the caller's flush-to-zero mode.
constexpr IntegerRange scale_bits(DType dtype) {
  switch (dtype) {
    case DType::float16:
      return {1, 0x7bff};
    case DType::bfloat16:
      return {1, 0x7f7f};
    case DType::float32:
      return {1, 0x7f7f'ffff};
    case DType::float64:  // Between 2^-150 and 2^128 - 2^103, which round to zero and to Inf.
      return {0x3690'0000'0000'0001, 0x47ef'ffff'efff'ffff};
    default:
      return {};
  }
}

constexpr bool holds_codes(DType dtype) { return code_range(dtype).highest != 0; }
constexpr bool holds_scales(DType dtype) { return scale_bits(dtype).highest != 0; }
constexpr bool holds_zero_points(DType dtype) {
  return dtype == DType::int8 || dtype == DType::uint8 || dtype == DType::int32 ||
         dtype == DType::int64;
}

/// The codes that a zero point of type `stored` can name.
constexpr IntegerRange zero_point_range(DType codes, DType stored) {
  const IntegerRange a = code_range(codes);
  const IntegerRange b = stored == DType::int64 ? a : code_range(stored);
  return {a.lowest > b.lowest ? a.lowest : b.lowest, a.highest < b.highest ? a.highest : b.highest};
}

}  // namespace qccl::detail
