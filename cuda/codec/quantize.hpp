#pragma once

#include "codec/codes/element.hpp"
#include "cuda/codec/groups.hpp"
#include "cuda/codec/quads.hpp"
#include "cuda/codec/values.hpp"

// The kernels that make a quantized tensor. A span whose values share their parameters is handled
// in registers, and any other a value at a time.
namespace qccl::detail::gpu {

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
        codes.set_quad(k, Field<width>::pack(bytes));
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
