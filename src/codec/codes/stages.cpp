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
QCCL_INLINE Float load_fp8(const std::byte* from) {
  if constexpr (dtype == DType::float8_e4m3fn) {
    const Float x = load_e4m3_over_256(from) * splat(256.0F);
    return select(magnitude(x) > splat(448.0F), from_bits(splat(nan_bits)), x);
  } else if constexpr (dtype == DType::float8_e8m0fnu) {
    return from_e8m0(load_narrow<std::uint8_t>(from));
  } else {
    const auto codes = load_vector(hn::Rebind<std::uint8_t, FloatTag>{}, from);
    return widen_halves(
        hn::ShiftLeft<8>(hn::PromoteTo(hn::Rebind<std::uint16_t, FloatTag>{}, codes)));
  }
}

template <DType dtype>
void scales_from(const std::byte* from, std::size_t count, std::byte* to) {
  std::size_t i = 0;
  for (; dtype != DType::float64 && i + lanes <= count; i += lanes) {
    if constexpr (bits_of(dtype) == 8) {
      store_vector(load_fp8<dtype>(from + i), to + bytes_of(fp32, i));
    } else {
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
  visit_among<fp32, DType::float16, DType::bfloat16, DType::float64, DType::float8_e8m0fnu,
              DType::float8_e4m3fn>(dtype, []<class D>(D) { return scales_from<D::value>; })(
      from, count, to);
}

void convert_zero_points(DType dtype, const std::byte* from, std::size_t count, std::byte* to) {
  visit_among<DType::int32, DType::int64, DType::int8, DType::uint8>(
      dtype, []<class D>(D) { return zero_points_from<D::value>; })(from, count, to);
}

void multiply(const std::byte* scales, std::size_t count, float tensor_scale, std::byte* to) {
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    store_vector(load<fp32>(scales + bytes_of(fp32, i)) * splat(tensor_scale),
                 to + bytes_of(fp32, i));
  }
  for (; i < count; ++i) scalar::write_at(to, i, read<float>(scales, i) * tensor_scale);
}

bool find_factors(const std::byte* scales, std::size_t count, Recipe recipe, float tensor_scale,
                  std::byte* to) {
  std::size_t i = 0;
  Int largest = splat(0);
  for (; i + lanes <= count; i += lanes) {
    const Float factor =
        factor_of(recipe, load<fp32>(scales + bytes_of(fp32, i)), splat(tensor_scale));
    largest = max(largest, magnitude_bits(factor));
    store_vector(factor, to + bytes_of(fp32, i));
  }
  for (; i < count; ++i) {
    const float factor = scalar::factor_of(recipe, read<float>(scales, i), tensor_scale);
    largest = max(largest, magnitude_bits(splat(factor)));
    scalar::write_at(to, i, factor);
  }
  return max_of_lanes(largest) < infinity_bits;
}

bool choose_scales(const Reach* reach, std::size_t count, const Codes& to) {
  const Recipe recipe = to.recipe;
  std::byte* const scales = to.scale;
  const Float highest = splat(static_cast<float>(code_range(to.dtype).highest));
  const Float tensor_scale = splat(scalar::tensor_scale_of(to));
  Int largest = splat(0);
  for (std::size_t i = 0; i < count; i += lanes) {
    Int below, above;
    hn::LoadInterleaved2(IntTag{}, reinterpret_cast<const std::int32_t*>(reach + i), below, above);
    const Int code = scale_code(recipe, max(below, above), highest, tensor_scale);
    largest = max(largest, code);
    store_narrow<std::uint8_t>(code, scales + i);
  }
  return max_of_lanes(largest) < (recipe == Recipe::mx ? 0xFF : 0x7F);
}

void spread(const std::byte* from, std::size_t lead, std::size_t repeat, std::size_t count,
            std::byte* to) {
  if (repeat == 1) {
    std::copy_n(from, bytes_of(fp32, count), to);
    return;
  }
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
    const std::size_t i = (first + k * lanes / widest_vector * widest_vector) >> tile.shift;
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

/// The values of a quad of float codes, before scaling.
template <DType dtype>
QCCL_INLINE Quad load_float_codes(const std::byte* from, std::size_t first) {
  Quad values;
  if constexpr (is_fp8(dtype)) {
    for (std::size_t k = 0; k < 4; ++k) values[k] = load_fp8<dtype>(from + first + k * lanes);
  } else {
    alignas(Int) std::array<std::byte, quad_size> wider;
    store_vector(e2m1_as_e5m2(load_code_bytes<TensorCode<dtype>>({from}, first)), wider.data());
    values = load_float_codes<DType::float8_e5m2>(wider.data(), 0);
    for (Float& value : values) value *= splat(e2m1_over_e5m2);
  }
  return values;
}

template <DType dtype, bool per_lane>
QCCL_INLINE Quad load_values(const std::byte* from, TileParameters tile, std::size_t first) {
  Quad values;
  [[maybe_unused]] QuadCodes codes;
  if constexpr (is_float_code(dtype)) {
    values = load_float_codes<dtype>(from, first);
  } else if constexpr (dtype != DType::int32) {
    codes = load_codes<TensorCode<dtype>>({from}, first);
  }
  for (std::size_t k = 0; k < 4; ++k) {
    const auto [scale, zero_point] = parameters_at<per_lane>(tile, first, k);
    if constexpr (!is_float_code(dtype)) {
      if constexpr (dtype == DType::int32) {
        codes[k] = load_vector(IntTag{}, from + bytes_of(dtype, first + k * lanes));
      }
      if constexpr (dtype == DType::int4) codes[k] = signed_nibble(codes[k]);
      values[k] = tile.float_zero_points ? to_float(codes[k]) - from_bits(zero_point)
                                         : centered<dtype>(codes[k], zero_point);
    }
    values[k] *= scale;
  }
  return values;
}

QCCL_INLINE void stream_quad(const Quad& x, std::byte* to, std::size_t first) {
  const hn::CappedTag<float, stream_unit / sizeof(float)> unit;
  alignas(Float) std::array<float, quad_size> values;
  store_quad<fp32>(x, reinterpret_cast<std::byte*>(values.data()), 0);
  for (std::size_t i = 0; i < quad_size; i += hn::MaxLanes(unit)) {
    hn::Stream(hn::Load(unit, &values[i]), unit, reinterpret_cast<float*>(to) + first + i);
  }
}

template <DType dtype, bool per_lane>
std::int32_t dequantize_quads(const std::byte* codes, TileParameters tile, std::size_t size,
                              const std::byte* addend, std::byte* to, bool streams) {
  Int largest = splat(0);
  for (std::size_t first = 0; first < size; first += quad_size) {
    Quad x = load_values<dtype, per_lane>(codes, tile, first);
    if (addend != nullptr) {
      const Quad sum = load_quad<fp32>(addend, first);
      for (std::size_t k = 0; k < 4; ++k) x[k] += sum[k];
    }
    largest = max(largest, max(max(magnitude_bits(x[0]), magnitude_bits(x[1])),
                               max(magnitude_bits(x[2]), magnitude_bits(x[3]))));
    streams ? stream_quad(x, to, first) : store_quad<fp32>(x, to, first);
  }
  return max_of_lanes(largest);
}

template <DType dtype>
std::int32_t dequantize_tile(const std::byte* codes, const TileParameters& tile, std::size_t size,
                             const std::byte* addend, std::byte* to, bool streams) {
  return tile.shift == 0 ? dequantize_quads<dtype, true>(codes, tile, size, addend, to, streams)
                         : dequantize_quads<dtype, false>(codes, tile, size, addend, to, streams);
}

template <DType dtype, bool per_lane, bool divides = false>
void quantize_quads(const std::byte* values, TileParameters tile, std::size_t size, std::byte* to,
                    Lookahead next) {
  for (std::size_t first = 0; first < size; first += quad_size) {
    const Quad x = load_quad<fp32>(values, first);
    prefetch_quad(next, first);
    QuadCodes codes;
    for (std::size_t k = 0; k < 4; ++k) {
      const auto [factor, zero_point] = parameters_at<per_lane>(tile, first, k);
      if constexpr (is_float_code(dtype)) {
        codes[k] = narrow_code<dtype>(divides ? x[k] / factor : x[k] * factor, splat(0));
      } else if (tile.float_zero_points) {
        codes[k] = narrow_code<dtype>(x[k] * factor + from_bits(zero_point), splat(0));
      } else {
        codes[k] = narrow_code<dtype>(x[k] * factor, zero_point);
      }
      if constexpr (dtype == DType::int4) codes[k] = codes[k] & splat(0xF);
    }
    store_codes<TensorCode<dtype>>(codes, {to}, first);
  }
}

template <DType dtype>
void quantize_tile(const std::byte* values, const TileParameters& tile, std::size_t size,
                   std::byte* codes, Lookahead next) {
  if constexpr (is_float_code(dtype)) {
    if (tile.divides) {
      return tile.shift == 0 ? quantize_quads<dtype, true, true>(values, tile, size, codes, next)
                             : quantize_quads<dtype, false, true>(values, tile, size, codes, next);
    }
  }
  return tile.shift == 0 ? quantize_quads<dtype, true>(values, tile, size, codes, next)
                         : quantize_quads<dtype, false>(values, tile, size, codes, next);
}

}  // namespace

ParameterStages make_parameter_stages() {
  return {convert_scales, convert_zero_points, multiply, find_factors, choose_scales, spread};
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
