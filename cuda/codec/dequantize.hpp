#pragma once

#include "codec/codes/element.hpp"
#include "cuda/codec/quads.hpp"
#include "cuda/codec/values.hpp"

// The kernels of Codec::dequantize. A span is converted in registers if its values share their
// parameters, or lie along the last axis and have one each. Any other goes through element.hpp a
// value at a time.
namespace qccl::detail::gpu {

/// Loads codes of at most 8 bits, one to a byte.
template <class S>
QCCL_KERNEL Packed<8, S> load_codes(const Codes& codes, S slice, std::size_t count) {
  Packed<8, S> bytes;
  if (bits_of(codes.dtype) == 4) {
    Packed<4, S> raw;
    raw.load(slice, codes.data, count);
    for_each(bytes.words, [&](int k) { bytes.words[k] = Field<4>::unpack(raw.quad(4 * k)); });
  } else {
    bytes.load(slice, codes.data, count);
  }
  return bytes;
}

/// The codes minus a zero point. One NaN of E4M3 makes them all NaN.
template <class S>
QCCL_KERNEL Values<S> center(DType dtype, const Packed<8, S>& bytes, Int zero_point) {
  Values<S> x;
  if (dtype == DType::float8_e4m3fn) {
    Word nans = 0;
    for_each<4>(x, [&](int k) {
      nans |= (bytes.quad(k) & 0x7F7F7F7F) + 0x01010101;
      widen_fp8<true>(bytes.quad(k), &x[k]);
    });
    const float factor = (nans & 0x80808080) == 0 ? 256 : from_bits(nan_bits);
    for_each(x, [&](int k) { x[k] *= factor; });
  } else if (dtype == DType::float8_e5m2) {
    for_each<4>(x, [&](int k) { widen_fp8<false>(bytes.quad(k), &x[k]); });
  } else if (dtype == DType::float4_e2m1fn) {
    for_each<4>(x, [&](int k) {
      widen_fp8<false>(static_cast<Word>(scalar::e2m1_as_e5m2(static_cast<Int>(bytes.quad(k)))),
                       &x[k]);
    });
    for_each(x, [&](int k) { x[k] *= e2m1_over_e5m2; });
  } else {
    // Flipping its sign bit makes a signed code unsigned, and larger by that bit.
    const Word sign = dtype == DType::int8 ? 0x80 : dtype == DType::int4 ? 8 : 0;
    const auto zero = static_cast<Int>(static_cast<Word>(zero_point) + sign);
    for_each<4>(x, [&](int k) { center_bytes(bytes.quad(k) ^ sign * 0x01010101, zero, &x[k]); });
  }
  return x;
}

/// Whether the parameters of a span can be loaded as its values are.
QCCL_KERNEL bool has_columns(const Codes& codes, Place place, Span span) {
  return codes.grouping.run() == 1 && place.group % lane_values == 0 &&
         place.left_in_row >= span.size() && is_compressible(codes.scale_dtype) &&
         codes.tensor_scale == nullptr &&
         (codes.zero_point == nullptr || codes.zero_point_dtype == DType::int32);
}

/// The values of one term. A NaN means that only dequantize_at knows.
template <class S>
QCCL_KERNEL Values<S> values_of(const Codes& codes, Span span, S slice, std::size_t count) {
  Values<S> x{};
  const Place place = codes.place_of(span.first);
  const bool shared = place.left >= span.size();
  if (codes.dtype == DType::int32 || !(shared || has_columns(codes, place, span))) [[unlikely]] {
    fill(x, from_bits(nan_bits));
    return x;
  }

  const Packed<8, S> bytes = load_codes(codes, slice, count);
  const scalar::Parameters with =
      shared ? scalar::parameters_of(codes, place.group) : scalar::Parameters{};
  const float scale = with.scale * with.tensor_scale;
  x = center(codes.dtype, bytes, with.zero_point);
  if (shared) {
    for_each(x, [&](int k) { x[k] = (x[k] - with.shift) * scale; });
    return x;
  }
  // Four at a time, to spare registers.
  const std::size_t end = place.group + span.size();
  for_each<4>(x, [&](int first) {
    const Slice<4, 1> columns{place.group + (slice.index(first) - span.first), 0};
    const auto scales = load_values(codes.scale_dtype, columns, codes.scale, end);
    Packed<32, Slice<4, 1>> zero_points{};
    if (codes.zero_point != nullptr) zero_points.load(columns, codes.zero_point, end);
    for_each(scales, [&](int k) {
      x[first + k] =
          (x[first + k] - scalar::to_float(static_cast<Int>(zero_points.words[k]))) * scales[k];
    });
  });
  return x;
}

/// With a `capacity` of 1, the plain dequantize of one term.
template <DType dtype, std::size_t capacity>
struct Dequantize {
  using Arguments = DequantizeArguments<capacity>;
  static constexpr int occupancy = capacity == 1 ? 4 : 3;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& /*lanes*/) {
    const Span span(thread, call.shift);
    if (span.first >= call.count) return;
    auto slice = span.slice<piece_of(dtype)>();
    Values<decltype(slice)> sum;
    if constexpr (capacity == 1) {
      sum = values_of(call.terms.items[0], span, slice, call.count);
    } else {
      fill(sum, -0.0F);
      QCCL_ROLLED
      for (unsigned t = 0; t < call.term_count; ++t) {
        const auto x = values_of(call.terms.data()[t], span, slice, call.count);
        for_each(sum, [&](int k) { sum[k] += x[k]; });
      }
      divide(sum, call.divisor);
    }

    bool plain = true;
    for_each(sum, [&](int k) { plain &= scalar::magnitude(sum[k]) <= largest_of(dtype); });
    if (!plain) [[unlikely]] {
      update_in_loop<1>(sum, [&](int k, auto& x) {
        if (slice.index(k) >= call.count || scalar::magnitude(x[0]) <= largest_of(dtype)) return;
        x[0] = capacity == 1
                   ? scalar::dequantize_at(call.terms.items.data(), 1, 1, dtype, slice.index(k))
                   : scalar::dequantize_at(call.terms.data(), call.term_count, call.divisor, dtype,
                                           slice.index(k));
      });
    }
    store_values(dtype, sum, plain, slice, call.to, call.count);
  }
};

}  // namespace qccl::detail::gpu
