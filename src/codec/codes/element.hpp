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
  const Int code = read<std::uint16_t>(array, index);
  return dtype == DType::float16 ? from_half(code) : from_bfloat(code);
}

QCCL_INLINE void write_float(DType dtype, std::byte* array, std::size_t index, float value) {
  if (dtype == DType::float32) return write_at(array, index, value);
  if (dtype == DType::float64) return write_at<double>(array, index, value);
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

struct Parameters {
  float scale;
  Int zero_point;
};

QCCL_INLINE std::size_t group_of(const Codes& codes, std::size_t index) {
  return codes.groups == 1 ? 0 : (codes.phase + index) / codes.run % codes.groups;
}

QCCL_INLINE Parameters parameters_of(const Codes& codes, std::size_t group) {
  const std::int64_t zero_point =
      codes.zero_point != nullptr ? integer_at(codes.zero_point_dtype, codes.zero_point, group) : 0;
  return {float_at(codes.scale_dtype, codes.scale, group), static_cast<Int>(zero_point)};
}

/// The value of an element, multiplied out in T.
template <class T>
QCCL_INLINE T value_at(const Codes& codes, std::size_t index) {
  const Parameters group = parameters_of(codes, group_of(codes, index));
  float steps = 0;
  if (is_fp8(codes.dtype)) {
    const Int code = read<std::uint8_t>(codes.data, index);
    steps = codes.dtype == DType::float8_e4m3fn ? from_e4m3(code) : from_e5m2(code);
  } else {
    const auto code = static_cast<Int>(integer_at(codes.dtype, codes.data, index));
    steps = centered<DType::int32>(code, group.zero_point);
  }
  return static_cast<T>(steps) * static_cast<T>(group.scale);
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

/// An element of Codec::quantize.
template <DType dtype>
QCCL_INLINE Int quantize_one(float value, Parameters group) {
  const float inverse = 1 / group.scale;
  // The reciprocal of a subnormal scale may overflow.
  const float steps = is_finite(inverse) ? value * inverse : value / group.scale;
  if constexpr (dtype == DType::int32) {
    if (is_nan(steps)) return group.zero_point;
    const double code = round_to_even(saturate(steps, 0x1p32F)) + group.zero_point;
    return static_cast<Int>(clamp_to(code_range(dtype), code));
  } else {
    return narrow_code<dtype>(steps, group.zero_point);
  }
}

/// An element of Codec::observe.
QCCL_INLINE void widen(Reach& reach, float value) {
  std::uint32_t& side = bits(value) < 0 ? reach.below : reach.above;
  side = static_cast<std::uint32_t>(max(static_cast<Int>(side), magnitude_bits(value)));
}

/// The least normal fp32 scale, of at least `least`, that `dtype` holds. Inf if there is none.
QCCL_INLINE float scale_at_least(double least, DType dtype) {
  if (least == 0) return 1;
  const auto near = static_cast<float>(least);
  const Int up = max(bits(near) + static_cast<Int>(near < least), least_scale_bits);
  if (dtype == DType::bfloat16) return from_bits((up + 0xFFFF) & ~0xFFFF);
  if (dtype != DType::float16) return from_bits(up);
  const Int half = to_half(from_bits(up));
  return from_half(half + static_cast<Int>(from_half(half) < from_bits(up)));
}

/// The dtypes that Codec::calibrate chooses parameters for, as ranges.
struct Coverage {
  QCCL_INLINE explicit Coverage(const Codes& to)
      : codes(code_range(to.dtype)),
        zero_points(zero_point_range(to.dtype, to.zero_point_dtype)),
        scale_dtype(to.scale_dtype),
        affine(to.zero_point != nullptr) {}

  IntegerRange codes;
  IntegerRange zero_points;
  DType scale_dtype;
  bool affine;
};

/// A group of Codec::calibrate.
QCCL_INLINE Parameters calibrate_one(Reach reach, const Coverage& with) {
  const Parameters none{from_bits(nan_bits), 0};
  const double below = std::bit_cast<float>(reach.below);
  const double above = std::bit_cast<float>(reach.above);
  const auto lowest = static_cast<double>(with.codes.lowest);
  const auto highest = static_cast<double>(with.codes.highest);
  if (!is_finite(below + above) || (!with.affine && lowest == 0 && below > 0)) return none;

  float scale = 0;
  double zero_point = 0;
  if (with.affine) {
    scale = scale_at_least((below + above) / (highest - lowest), with.scale_dtype);
    const double ideal = lowest + round_to_even(below / scale);
    zero_point = clamp_to(with.zero_points, ideal);
    // A zero point that had to move is 0 or the end of a narrower type, with codes on both sides.
    if (zero_point != ideal) {
      const double least = std::fmax(below / (zero_point - lowest), above / (highest - zero_point));
      scale = scale_at_least(least, with.scale_dtype);
    }
  } else {
    const double furthest =
        from_bits(max(static_cast<Int>(reach.below), static_cast<Int>(reach.above)));
    scale = scale_at_least(furthest / highest, with.scale_dtype);
  }
  return is_finite(scale) ? Parameters{scale, static_cast<Int>(zero_point)} : none;
}

}  // namespace qccl::detail::scalar
