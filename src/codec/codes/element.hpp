#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "codec/codec.hpp"
#include "codec/codes/ranges.hpp"
#include "codec/unaligned.hpp"
#include "format/scalar.hpp"

// One element or one group of each Codec operation on quantized tensors, for the host and for CUDA.
// These define the results, which the vector kernels match.
namespace qccl::detail::scalar {

#include "codec/codes/codes-inl.hpp"

template <class T>
QCCL_INLINE void write_at(std::byte* array, std::size_t index, T value) {
  std::memcpy(array + index * sizeof value, &value, sizeof value);
}

/// An element of an array of values or scales.
QCCL_INLINE float float_at(DType dtype, const std::byte* array, std::size_t index) {
  if (dtype == DType::float32) return read<float>(array, index);
  if (dtype == DType::float64) return static_cast<float>(read<double>(array, index));
  if (dtype == DType::float8_e8m0fnu) return from_e8m0(read<std::uint8_t>(array, index));
  if (dtype == DType::float8_e4m3fn) return from_e4m3(read<std::uint8_t>(array, index));
  const Int code = read<std::uint16_t>(array, index);
  return dtype == DType::float16 ? from_half(code) : from_bfloat(code);
}

/// `dtype` has at least 16 bits.
QCCL_INLINE void write_float(DType dtype, std::byte* array, std::size_t index, float value) {
  if (dtype == DType::float32) return write_at(array, index, value);
  if (dtype == DType::float64) return write_at(array, index, canonical<double>(value));
  const Int code = dtype == DType::float16 ? to_half(value) : to_bfloat(value);
  write_at(array, index, static_cast<std::uint16_t>(code));
}

/// An element of an array of integer codes or zero points.
QCCL_INLINE std::int64_t integer_at(DType dtype, const std::byte* array, std::size_t index) {
  if (dtype == DType::int8) return read<std::int8_t>(array, index);
  if (dtype == DType::uint8) return read<std::uint8_t>(array, index);
  if (dtype == DType::int32) return read<std::int32_t>(array, index);
  if (dtype == DType::int64) return read<std::int64_t>(array, index);
  const Int nibble = (read<std::uint8_t>(array, index / 2) >> (index % 2 * 4)) & 0xF;
  return dtype == DType::int4 ? signed_nibble(nibble) : nibble;
}

/// A low nibble clears the high one, so write the two in order.
QCCL_INLINE void write_integer(DType dtype, std::byte* array, std::size_t index, Int value) {
  if (dtype == DType::int32) return write_at(array, index, value);
  if (dtype == DType::int64) return write_at<std::int64_t>(array, index, value);
  if (bits_of(dtype) == 8) return write_at(array, index, static_cast<std::uint8_t>(value));
  const auto nibble = static_cast<std::byte>(value & 0xF);
  array[index / 2] = index % 2 == 0 ? nibble : array[index / 2] | (nibble << 4);
}

/// A group's parameters. A zero point that is a float is its `shift`.
struct Parameters {
  float scale;
  Int zero_point;
  float shift = 0;
  float tensor_scale = 1;
};

QCCL_INLINE float tensor_scale_of(const Codes& codes) {
  return codes.tensor_scale != nullptr ? read<float>(codes.tensor_scale, 0) : 1;
}

QCCL_INLINE Parameters parameters_of(const Codes& codes, std::size_t group) {
  Parameters with{float_at(codes.scale_dtype, codes.scale, group), 0, 0, tensor_scale_of(codes)};
  if (codes.zero_point == nullptr) return with;
  if (is_compressible(codes.zero_point_dtype)) {
    with.shift = float_at(codes.zero_point_dtype, codes.zero_point, group);
  } else {
    with.zero_point = static_cast<Int>(integer_at(codes.zero_point_dtype, codes.zero_point, group));
  }
  return with;
}

/// The value of an element, multiplied out in T.
template <class T>
QCCL_INLINE T value_at(const Codes& codes, std::size_t index) {
  const Parameters group = parameters_of(codes, codes.place_of(index).group);
  float steps = 0;
  if (is_fp8(codes.dtype)) {
    const Int code = read<std::uint8_t>(codes.data, index);
    steps = codes.dtype == DType::float8_e4m3fn ? from_e4m3(code) : from_e5m2(code);
  } else {
    const auto code = static_cast<Int>(integer_at(codes.dtype, codes.data, index));
    steps = codes.dtype == DType::float4_e2m1fn
                ? from_e5m2(e2m1_as_e5m2(code)) * e2m1_over_e5m2
                : centered<DType::int32>(code, group.zero_point) - group.shift;
  }
  return static_cast<T>(steps) * (static_cast<T>(group.scale) * static_cast<T>(group.tensor_scale));
}

template <class T>
QCCL_INLINE T sum_at(const Codes* terms, std::size_t term_count, std::size_t index) {
  T sum = value_at<T>(terms[0], index);
  for (std::size_t t = 1; t < term_count; ++t) sum += value_at<T>(terms[t], index);
  return sum;
}

/// An element of Codec::dequantize, before it is rounded to `dtype`.
QCCL_INLINE float dequantize_at(const Codes* terms, std::size_t term_count, float divisor,
                                DType dtype, std::size_t index) {
  double result = sum_at<float>(terms, term_count, index) / divisor;
  // In fp64, finite codes and scales have a finite sum.
  if (!is_finite(result)) result = sum_at<double>(terms, term_count, index) / divisor;
  const bool may_overflow = term_count > 1 && divisor == 1;
  if (!may_overflow) result = saturate_finite<double>(result, largest_of(dtype));
  return canonical(static_cast<float>(result));
}

/// The nearest integer to a value of magnitude below 2^51, ties to even.
QCCL_INLINE double round_to_even(double x) { return x + 0x1.8p52 - 0x1.8p52; }

QCCL_INLINE double clamp_to(IntegerRange range, double x) {
  const auto lowest = static_cast<double>(range.lowest);
  const auto highest = static_cast<double>(range.highest);
  return x < lowest ? lowest : (x > highest ? highest : x);
}

/// A value in units of its scale.
QCCL_INLINE float steps_of(float value, Recipe recipe, Parameters group) {
  const float factor = factor_of(recipe, group.scale, group.tensor_scale);
  if (recipe == Recipe::float8) return value / factor;
  // The reciprocal of a subnormal scale may overflow.
  return is_finite(factor) ? value * factor : value / group.scale / group.tensor_scale;
}

/// An element of Codec::quantize, given its steps_of.
template <DType dtype>
QCCL_INLINE Int code_of(float steps, Parameters group) {
  if constexpr (!is_float_code(dtype)) steps += group.shift;
  if constexpr (dtype == DType::int32) {
    if (is_nan(steps)) return group.zero_point;
    const double code = round_to_even(saturate(steps, 0x1p32F)) + group.zero_point;
    return static_cast<Int>(clamp_to(code_range(dtype), code));
  } else {
    return narrow_code<dtype>(steps, group.zero_point);
  }
}

/// An element of Codec::observe.
QCCL_INLINE void widen(Reach& reach, float value, bool two_sided) {
  std::uint32_t& side = two_sided && bits(value) < 0 ? reach.below : reach.above;
  side = static_cast<std::uint32_t>(max(static_cast<Int>(side), magnitude_bits(value)));
}

}  // namespace qccl::detail::scalar
