#pragma once

#include "cuda/codec/slice.hpp"

// A thread's values in fp32, and their conversions from and to what memory holds.
namespace qccl::detail::gpu {

template <class S>
using Values = std::array<float, S::size>;

/// The values of a piece that fills the widest access.
constexpr int piece_of(DType dtype) { return vector_bytes / static_cast<int>(bytes_of(dtype)); }

/// The piece of a kernel that takes any dtype.
inline constexpr int common_piece = 8;

template <class T, std::size_t size>
QCCL_KERNEL void fill(std::array<T, size>& x, T value) {
  QCCL_UNROLLED
  for (std::size_t k = 0; k < size; ++k) x[k] = value;
}

/// Calls `visit(k)` for each index of `x`, unrolled so that `x` stays in registers.
template <int step = 1, class T, std::size_t size, class Visit>
QCCL_KERNEL void for_each(const std::array<T, size>& /*x*/, const Visit& visit) {
  QCCL_UNROLLED
  for (int k = 0; k < static_cast<int>(size); k += step) visit(k);
}

template <std::size_t size>
QCCL_KERNEL void add_weighed(std::array<float, size>& sum, const std::array<float, size>& x,
                             float weight) {
  for_each(sum, [&](int k) { sum[k] += x[k] * weight; });
}

/// The magnitude_bits of the extremes on each side of zero.
struct Extremes {
  QCCL_KERNEL Int largest() const { return scalar::max(below, above); }

  Int below;
  Int above;
};

template <std::size_t size>
QCCL_KERNEL Extremes extremes_of(const std::array<float, size>& x) {
  // As integers, the most positive float is the signed maximum and the most negative the unsigned.
  auto negative = static_cast<Word>(sign_bit);
  Int positive = 0;
  for_each(x, [&](int k) {
    const auto word = static_cast<Word>(bits(x[k]));
    negative = negative < word ? word : negative;
    positive = scalar::max(positive, bits(x[k]));
  });
  return {static_cast<Int>(negative) ^ sign_bit, positive};
}

/// The extremes of a whole span. Unless `two_sided`, both sides are reported as `above`.
template <bool two_sided, class Lanes>
QCCL_KERNEL Extremes share(Extremes own, Span span, Lanes& lanes) {
  if constexpr (two_sided) {
    const auto sides = lanes.max(std::array{own.below, own.above}, span.lanes);
    return {sides[0], sides[1]};
  } else {
    return {0, lanes.max(std::array{own.largest()}, span.lanes)[0]};
  }
}

template <std::size_t size>
QCCL_KERNEL void divide(std::array<float, size>& x, float divisor) {
  if (divisor == 1) return;
  // The reciprocal of a normal power of two is exact, and is itself with the exponent mirrored.
  const Int mirrored = 2 * bits(1.0F) - (bits(divisor) & infinity_bits);
  if ((bits(divisor) & ~infinity_bits) == 0 && mirrored > 0) {
    for_each(x, [&](int k) { x[k] *= from_bits(mirrored); });
  } else {
    for_each(x, [&](int k) { x[k] /= divisor; });
  }
}

/// fp16 or bf16 codes as floats. A NaN may change its bits.
template <class S>
QCCL_KERNEL Values<S> widen(DType dtype, const Packed<16, S>& codes) {
  Values<S> x;
  if (dtype == DType::float16) {
    for_each<2>(x, [&](int k) { widen_halves(codes.words[k / 2], x[k], x[k + 1]); });
  } else {
    for_each<2>(x, [&](int k) {
      x[k] = scalar::from_bfloat(static_cast<Int>(codes.words[k / 2]));
      x[k + 1] = std::bit_cast<float>(codes.words[k / 2] & 0xFFFF0000);
    });
  }
  return x;
}

/// Rounds to fp16 or bf16 without saturating. `plain` promises that no value is a NaN.
template <class S>
QCCL_KERNEL Packed<16, S> narrow(DType dtype, const Values<S>& x, bool plain) {
  Packed<16, S> codes;
  const auto convert = [&](DType to) {
    for_each<2>(x, [&](int k) { codes.words[k / 2] = narrow_pair(to, x[k], x[k + 1]); });
  };
  dtype == DType::float16 ? convert(DType::float16) : convert(DType::bfloat16);
  if (plain) [[likely]]
    return codes;

  // Only a NaN gave 0x7FFF. Clearing its low bits leaves the canonical one.
  const float nan = from_bits(nan_bits);
  const Word extra =
      0x7FFF ^ (dtype == DType::float16 ? scalar::to_half(nan) : scalar::to_bfloat(nan));
  for_each(codes.words, [&](int k) {
    Word& pair = codes.words[k];
    const Word nans = ((pair & 0x7FFF7FFF) + 0x00010001) >> 15 & 0x00010001;
    pair ^= nans * extra;
  });
  return codes;
}

/// Loads fp32, fp16 or bf16 from an array of `count` at any alignment, with zeros past its end.
template <class S>
QCCL_KERNEL Values<S> load_values(DType dtype, S slice, const std::byte* array, std::size_t count) {
  if (dtype == DType::float32) {
    Packed<32, S> raw;
    raw.load(slice, array, count);
    return std::bit_cast<Values<S>>(raw.words);
  }
  Packed<16, S> codes;
  codes.load(slice, array, count);
  return widen(dtype, codes);
}

/// A NaN must be canonical, and `plain` promises that there is none.
template <class S>
QCCL_KERNEL void store_values(DType dtype, const Values<S>& x, bool plain, S slice,
                              std::byte* array, std::size_t count) {
  if (dtype != DType::float32) return narrow<S>(dtype, x, plain).store(slice, array, count);
  std::bit_cast<Packed<32, S>>(x).store(slice, array, count);
}

}  // namespace qccl::detail::gpu
