#pragma once

#include "cuda/codec/quads.hpp"
#include "cuda/codec/values.hpp"
#include "quantized/element.hpp"

// The kernels on quantized tensors. A span whose values share their parameters is converted in
// registers. Any other goes through element.hpp a value at a time.
namespace qccl::detail::gpu {

/// The group of a value, and how many values from it on are in that group.
struct Place {
  std::size_t group;
  std::size_t left;

  QCCL_KERNEL bool covers(Span span) const { return left >= span.lanes * lane_values; }
};

QCCL_KERNEL Place place_of(const Codes& codes, const Grouping& grouping, std::size_t index) {
  if (codes.groups == 1) return {0, SIZE_MAX};
  const Division run = divide(codes.phase + index, grouping.run);
  return {divide(run.quotient, grouping.groups).remainder, codes.run - run.remainder};
}

/// The same codes, with the parameters of one group for all.
QCCL_KERNEL Codes with_group(Codes codes, std::size_t group) {
  codes.scale += bytes_of(codes.scale_dtype, group);
  if (codes.zero_point != nullptr) codes.zero_point += bytes_of(codes.zero_point_dtype, group);
  codes.groups = 1;
  return codes;
}

/// Writes the values of codes of one group. Returns false for those that it cannot convert.
template <class S>
QCCL_KERNEL bool dequantize_group(const Codes& codes, std::size_t group, S slice, std::size_t count,
                                  Values<S>& x) {
  const bool nibbles = codes.dtype == DType::int4 || codes.dtype == DType::uint4;
  Packed<8, S> bytes;
  if (nibbles) {
    Packed<4, S> raw;
    raw.load(slice, codes.data, count);
    for_each<4>(x, [&](int k) { bytes.set_quad(k, unpack_nibbles(raw.quad(k))); });
  } else {
    bytes.load(slice, codes.data, count);
  }
  const scalar::Parameters with = scalar::parameters_of(codes, group);

  if (codes.dtype == DType::float8_e4m3fn) {
    Word nans = 0;
    for_each<4>(x, [&](int k) {
      nans |= (bytes.quad(k) & 0x7F7F7F7F) + 0x01010101;
      widen_fp8<true>(bytes.quad(k), &x[k]);
    });
    if ((nans & 0x80808080) != 0) return false;
    for_each(x, [&](int k) { x[k] *= 256; });
  } else if (codes.dtype == DType::float8_e5m2) {
    for_each<4>(x, [&](int k) { widen_fp8<false>(bytes.quad(k), &x[k]); });
  } else {
    // Flipping its sign bit makes a signed code unsigned, and larger by that bit.
    const Word sign = codes.dtype == DType::int8 ? 0x80 : codes.dtype == DType::int4 ? 8 : 0;
    const auto zero = static_cast<Int>(static_cast<Word>(with.zero_point) + sign);
    for_each<4>(x, [&](int k) { center_bytes(bytes.quad(k) ^ sign * 0x01010101, zero, &x[k]); });
  }
  for_each(x, [&](int k) { x[k] *= with.scale; });
  return true;
}

/// With a `capacity` of 1, the plain dequantize of one term.
template <DType dtype, std::size_t capacity>
struct Dequantize {
  using Arguments = DequantizeArguments<capacity>;
  static constexpr int occupancy = capacity == 1 ? 5 : 3;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& /*lanes*/) {
    const Span span(thread, call.shift);
    if (span.first >= call.count) return;
    auto slice = span.slice<piece_of(dtype)>();
    Values<decltype(slice)> sum;
    if constexpr (capacity == 1) {
      sum = values_of(call.terms.items[0], call.groupings.items[0], span, slice, call.count);
    } else {
      fill(sum, -0.0F);
      QCCL_ROLLED
      for (unsigned t = 0; t < call.term_count; ++t) {
        const auto x = values_of(call.terms[t], call.groupings[t], span, slice, call.count);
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

 private:
  template <class S>
  QCCL_KERNEL static Values<S> values_of(const Codes& codes, const Grouping& grouping, Span span,
                                         S slice, std::size_t count) {
    Values<S> x{};
    const Place place = place_of(codes, grouping, span.first);
    if (place.covers(span) && codes.dtype != DType::int32 &&
        dequantize_group(codes, place.group, slice, count, x)) [[likely]] {
      return x;
    }
    update_in_loop<1>(x, [&](int k, auto& value) {
      const std::size_t i = slice.index(k);
      if (i >= count) return;
      value[0] = scalar::value_at<float>(with_group(codes, place_of(codes, grouping, i).group), i);
    });
    return x;
  }
};

/// `dtype` is that of the codes.
template <DType dtype>
struct Quantize {
  using Arguments = QuantizeArguments;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& /*lanes*/) {
    const Span span(thread, call.shift);
    if (span.first >= call.count) return;
    auto slice = span.slice<common_piece>();
    // Each value is replaced by the bits of its code.
    auto x = std::bit_cast<Codewords>(load_values(call.dtype, slice, call.from, call.count));
    const Place place = place_of(call.codes, call.grouping, span.first);
    const scalar::Parameters with = scalar::parameters_of(call.codes, place.group);
    const bool whole = slice.index(lane_values - 1) < call.count;
    if (dtype != DType::int32 && whole && place.covers(span) && scalar::is_finite(1 / with.scale)) {
      for_each(x, [&](int k) { x[k] = scalar::quantize_one<dtype>(from_bits(x[k]), with); });
    } else {
      update_in_loop<1>(x, [&](int k, auto& one) {
        const std::size_t i = slice.index(k);
        if (i >= call.count) return;  // It stays zero, as the nibble after an odd count must.
        const std::size_t group = place_of(call.codes, call.grouping, i).group;
        one[0] = scalar::quantize_one<dtype>(from_bits(one[0]),
                                             scalar::parameters_of(call.codes, group));
      });
    }

    constexpr int width = static_cast<int>(bits_of(dtype));
    Packed<width, decltype(slice)> codes;
    if constexpr (width == 32) {
      codes = std::bit_cast<decltype(codes)>(x);
    } else {
      for_each<4>(x, [&](int k) {
        const Word bytes = to_bytes(x[k], x[k + 1], x[k + 2], x[k + 3]);
        codes.set_quad(k, width == 8 ? bytes : pack_nibbles(bytes));
      });
    }
    codes.store(slice, call.codes.data, call.count);
  }

 private:
  using Codewords = std::array<Int, lane_values>;
};

struct Observe {
  using Arguments = QuantizeArguments;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& lanes) {
    const Span span(thread, call.shift);
    if (span.first >= call.count) return;
    const auto slice = span.slice<common_piece>();
    auto x = load_values(call.dtype, slice, call.from, call.count);
    const Extremes extremes = share<true>(extremes_of(x), span, lanes);
    const Place place = place_of(call.codes, call.grouping, span.first);
    if (place.covers(span)) {
      if (span.lane == 0) widen(call.reach[place.group], extremes);
      return;
    }
    update_in_loop<1>(x, [&](int k, const auto& one) {
      widen(call.reach[place_of(call.codes, call.grouping, slice.index(k)).group],
            extremes_of(one));
    });
  }

 private:
  QCCL_KERNEL static void widen(Reach& reach, Extremes extremes) {
    if (extremes.below != 0) raise(&reach.below, extremes.below);
    if (extremes.above != 0) raise(&reach.above, extremes.above);
  }
};

/// A thread a group.
struct Calibrate {
  using Arguments = ParameterArguments;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& /*lanes*/) {
    const Codes& to = call.codes;
    const std::size_t group = thread.index;
    if (group >= to.groups) return;
    const auto [scale, zero_point] = scalar::calibrate_one(call.reach[group], scalar::Coverage(to));
    if (to.scale_dtype == DType::float64) {
      // A GPU need not keep a NaN's bits when it widens it.
      scalar::write_at(to.scale, group, scalar::canonical<double>(scale));
    } else {
      scalar::write_float(to.scale_dtype, to.scale, group, scale);
    }
    if (to.zero_point == nullptr) return;
    scalar::write_integer(to.zero_point_dtype, to.zero_point, group, zero_point);
  }
};

/// A thread a group.
struct Inspect {
  using Arguments = ParameterArguments;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& /*lanes*/) {
    const Codes& codes = call.codes;
    const std::size_t group = thread.index;
    if (group >= codes.groups) return;
    const auto size = static_cast<int>(bytes_of(codes.scale_dtype));
    const auto scale = static_cast<std::int64_t>(load_ragged(codes.scale + group * size, size).low);
    bool valid = holds(scale_bits(codes.scale_dtype), scale);
    if (codes.zero_point != nullptr) {
      valid &= holds(zero_point_range(codes.dtype, codes.zero_point_dtype),
                     scalar::integer_at(codes.zero_point_dtype, codes.zero_point, group));
    }
    if (!valid) *call.faults = 1;
  }

 private:
  QCCL_KERNEL static bool holds(IntegerRange range, std::int64_t value) {
    return range.lowest <= value && value <= range.highest;
  }
};

}  // namespace qccl::detail::gpu
