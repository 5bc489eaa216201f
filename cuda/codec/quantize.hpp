#pragma once

#include "codec/codes/calibration.hpp"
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
    const Recipe recipe = call.codes.recipe;
    const Place place = call.codes.place_of(span.first);
    const scalar::Parameters with = scalar::parameters_of(call.codes, place.group);
    const float factor = scalar::factor_of(recipe, with.scale, with.tensor_scale);
    const bool shared = dtype != DType::int32 && slice.index(lane_values - 1) < call.count &&
                        place.left >= span.size();
    if (is_float_code(dtype) && shared && recipe == Recipe::float8) {
      for_each(x, [&](int k) { x[k] = scalar::code_of<dtype>(from_bits(x[k]) / factor, with); });
    } else if (shared && scalar::is_finite(factor)) {
      for_each(x, [&](int k) { x[k] = scalar::code_of<dtype>(from_bits(x[k]) * factor, with); });
    } else {
      update_in_loop<1>(x, [&](int k, auto& one) {
        const std::size_t i = slice.index(k);
        if (i >= call.count) return;  // It stays zero, as the nibble after an odd count must.
        const auto own = scalar::parameters_of(call.codes, call.codes.place_of(i).group);
        one[0] = scalar::code_of<dtype>(scalar::steps_of(from_bits(one[0]), recipe, own), own);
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
    if (call.codes.recipe != Recipe::affine) {
      for_each(x, [&](int k) { x[k] = from_bits(scalar::magnitude_bits(x[k])); });
    }
    const Extremes extremes = share<true>(extremes_of(x), span, lanes);
    const Place place = call.codes.place_of(span.first);
    if (place.left >= span.size()) {
      if (span.lane == 0) widen(call.reach[place.group], extremes);
      return;
    }
    update_in_loop<1>(x, [&](int k, const auto& one) {
      widen(call.reach[call.codes.place_of(slice.index(k)).group], extremes_of(one));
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
    const std::size_t group = thread.index;
    if (group >= call.codes.grouping.groups()) return;
    const bool covered = scalar::Calibrator(call.codes, call.dtype).cover(group, call.reach[group]);
    if (!covered && call.faults != nullptr) *call.faults = 1;
  }
};

/// A thread a group.
struct Inspect {
  using Arguments = ParameterArguments;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& /*lanes*/) {
    const Codes& codes = call.codes;
    const std::size_t group = thread.index;
    if (group == 0 && !scalar::is_finite(scalar::tensor_scale_of(codes))) *call.faults = 1;
    if (group >= codes.grouping.groups()) return;
    const auto check = [&](const std::byte* parameters, DType dtype, ValidBits valid) {
      const auto size = static_cast<int>(bytes_of(dtype));
      if (parameters == nullptr) return;
      if (!valid.hold<std::uint64_t>(load_ragged(parameters + group * size, size).low))
        *call.faults = 1;
    };
    check(codes.scale, codes.scale_dtype, ValidBits::of_float(codes.scale_dtype));
    check(codes.zero_point, codes.zero_point_dtype,
          ValidBits::of_zero_point(codes.dtype, codes.zero_point_dtype));
  }
};

}  // namespace qccl::detail::gpu
