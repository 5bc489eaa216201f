#include "codec/codes/stages.hpp"

#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/codes/stages.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "codec/codes/element.hpp"
#include "codec/packing-inl.hpp"
#include "codec/visit.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {
namespace {

#include "codec/codes/codes-inl.hpp"

constexpr DType fp32 = DType::float32;

template <DType dtype>
void scales_from(const std::byte* from, std::size_t count, std::byte* to) {
  std::size_t i = 0;
  if constexpr (dtype != DType::float64) {
    for (; i + lanes <= count; i += lanes) {
      store_vector(load<dtype>(from + bytes_of(dtype, i)), to + bytes_of(fp32, i));
    }
  }
  for (; i < count; ++i) scalar::write_at(to, i, scalar::float_at(dtype, from, i));
}

template <DType dtype>
void zero_points_from(const std::byte* from, std::size_t count, std::byte* to) {
  for (std::size_t i = 0; i < count; ++i) {
    scalar::write_at(to, i, static_cast<std::int32_t>(scalar::integer_at(dtype, from, i)));
  }
}

void convert_scales(DType dtype, const std::byte* from, std::size_t count, std::byte* to) {
  visit_among<fp32, DType::float16, DType::bfloat16, DType::float64>(
      dtype, []<class D>(D) { return scales_from<D::value>; })(from, count, to);
}

void convert_zero_points(DType dtype, const std::byte* from, std::size_t count, std::byte* to) {
  visit_among<DType::int32, DType::int64, DType::int8, DType::uint8>(
      dtype, []<class D>(D) { return zero_points_from<D::value>; })(from, count, to);
}

bool invert(const std::byte* scales, std::size_t count, std::byte* to) {
  std::size_t i = 0;
  Int largest = splat(0);
  for (; i + lanes <= count; i += lanes) {
    const Float inverse = splat(1.0F) / load<fp32>(scales + bytes_of(fp32, i));
    largest = max(largest, bits(inverse));
    store_vector(inverse, to + bytes_of(fp32, i));
  }
  for (; i < count; ++i) {
    const float inverse = 1 / read<float>(scales, i);
    largest = max(largest, bits(splat(inverse)));
    scalar::write_at(to, i, inverse);
  }
  return max_of_lanes(largest) < infinity_bits;
}

void spread(const std::byte* from, std::size_t lead, std::size_t repeat, std::size_t count,
            std::byte* to) {
  for (std::size_t entry = 0, start = 0, end = lead; start < count; start = end, end += repeat) {
    const Int value = splat(read<std::int32_t>(from, entry++));
    for (std::size_t i = start; i < std::min(end, count); i += lanes) {
      store_vector(value, to + bytes_of(fp32, i));
    }
  }
}

struct LaneParameters {
  Float factor;
  Int zero_point;
};

/// The parameters of a quad's k-th vector.
template <bool per_lane>
QCCL_INLINE LaneParameters parameters_at(TileParameters tile, std::size_t first, std::size_t k) {
  if constexpr (per_lane) {
    const std::size_t at = bytes_of(fp32, first + k * lanes);
    return {load<fp32>(tile.factors + at), load_vector(IntTag{}, tile.zero_points + at)};
  } else {
    const std::size_t i = block_of({0, tile.shift}, first, k);
    return {splat(read<float>(tile.factors, i)), splat(read<std::int32_t>(tile.zero_points, i))};
  }
}

/// How a tensor of this dtype stores its codes. The sign of an int4 is dealt with apart.
template <DType dtype>
struct TensorCode {
  static constexpr int low_bits = static_cast<int>(bits_of(dtype));
  static constexpr int high_bits = 0;
  static constexpr bool is_signed = dtype == DType::int8;
};

template <DType dtype>
QCCL_INLINE Float load_fp8(const std::byte* from) {
  if constexpr (dtype == DType::float8_e4m3fn) {
    const Float x = load_e4m3_over_256(from) * splat(256.0F);
    return select(magnitude(x) > splat(448.0F), from_bits(splat(nan_bits)), x);
  } else {
    const auto codes = load_vector(hn::Rebind<std::uint8_t, FloatTag>{}, from);
    return widen_halves(
        hn::ShiftLeft<8>(hn::PromoteTo(hn::Rebind<std::uint16_t, FloatTag>{}, codes)));
  }
}

template <DType dtype, bool per_lane>
QCCL_INLINE Quad load_values(const std::byte* from, TileParameters tile, std::size_t first) {
  [[maybe_unused]] QuadCodes codes;
  if constexpr (dtype != DType::int32 && !is_fp8(dtype)) {
    codes = load_codes<TensorCode<dtype>>({from}, first);
  }
  Quad values;
  for (std::size_t k = 0; k < 4; ++k) {
    const auto [scale, zero_point] = parameters_at<per_lane>(tile, first, k);
    [[maybe_unused]] const std::byte* at = from + bytes_of(dtype, first + k * lanes);
    if constexpr (is_fp8(dtype)) {
      values[k] = load_fp8<dtype>(at) * scale;
    } else {
      if constexpr (dtype == DType::int32) codes[k] = load_vector(IntTag{}, at);
      if constexpr (dtype == DType::int4) codes[k] = signed_nibble(codes[k]);
      values[k] = centered<dtype>(codes[k], zero_point) * scale;
    }
  }
  return values;
}

template <DType dtype, bool per_lane>
std::int32_t dequantize_quads(const std::byte* codes, TileParameters tile, std::size_t size,
                              const std::byte* addend, std::byte* to) {
  Int largest = splat(0);
  for (std::size_t first = 0; first < size; first += quad_size) {
    Quad x = load_values<dtype, per_lane>(codes, tile, first);
    if (addend != nullptr) {
      const Quad sum = load_quad<fp32>(addend, first);
      for (std::size_t k = 0; k < 4; ++k) x[k] += sum[k];
    }
    largest = max(largest, max(max(magnitude_bits(x[0]), magnitude_bits(x[1])),
                               max(magnitude_bits(x[2]), magnitude_bits(x[3]))));
    store_quad<fp32>(x, to, first);
  }
  return max_of_lanes(largest);
}

template <DType dtype>
std::int32_t dequantize_tile(const std::byte* codes, const TileParameters& tile, std::size_t size,
                             const std::byte* addend, std::byte* to) {
  return tile.shift == 0 ? dequantize_quads<dtype, true>(codes, tile, size, addend, to)
                         : dequantize_quads<dtype, false>(codes, tile, size, addend, to);
}

/// The quad may lie past the end of the values, where a pointer may not point.
QCCL_INLINE void prefetch_quad(const std::byte* values, std::size_t first) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(values) + bytes_of(fp32, first);
  for (std::size_t i = 0; i < sizeof(Quad); i += cache_line) {
    __builtin_prefetch(reinterpret_cast<const void*>(address + i));  // NOLINT(*-no-int-to-ptr)
  }
}

template <DType dtype, bool per_lane>
void quantize_quads(const std::byte* values, TileParameters tile, std::size_t size, std::byte* to) {
  for (std::size_t first = 0; first < size; first += quad_size) {
    const Quad x = load_quad<fp32>(values, first);
    // Memory would otherwise be idle while the next tile's reciprocals are taken.
    if constexpr (per_lane) prefetch_quad(values, first + size);
    QuadCodes codes;
    for (std::size_t k = 0; k < 4; ++k) {
      const auto [inverse, zero_point] = parameters_at<per_lane>(tile, first, k);
      codes[k] = narrow_code<dtype>(x[k] * inverse, zero_point);
      if constexpr (dtype == DType::int4) codes[k] = codes[k] & splat(0xF);
    }
    store_codes<TensorCode<dtype>>(codes, {to}, first);
  }
}

template <DType dtype>
void quantize_tile(const std::byte* values, const TileParameters& tile, std::size_t size,
                   std::byte* codes) {
  return tile.shift == 0 ? quantize_quads<dtype, true>(values, tile, size, codes)
                         : quantize_quads<dtype, false>(values, tile, size, codes);
}

}  // namespace

ParameterStages make_parameter_stages() {
  return {convert_scales, convert_zero_points, invert, spread};
}

DequantizeStage make_dequantize_stage(DType codes) {
  if (codes == DType::int32) return dequantize_tile<DType::int32>;
  return visit_narrow_codes(codes, []<class D>(D) { return dequantize_tile<D::value>; });
}

QuantizeStage make_quantize_stage(DType codes) {
  return visit_narrow_codes(codes, []<class D>(D) { return quantize_tile<D::value>; });
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qccl::detail {

HWY_EXPORT(make_parameter_stages);
HWY_EXPORT(make_dequantize_stage);
HWY_EXPORT(make_quantize_stage);

ParameterStages parameter_stages() { return HWY_DYNAMIC_DISPATCH(make_parameter_stages)(); }

DequantizeStage dequantize_stage(DType codes) {
  return HWY_DYNAMIC_DISPATCH(make_dequantize_stage)(codes);
}

QuantizeStage quantize_stage(DType codes) {
  return HWY_DYNAMIC_DISPATCH(make_quantize_stage)(codes);
}

}  // namespace qccl::detail
#endif
