#pragma once

#include <cstddef>
#include <cstdint>

#include "codec/codec.hpp"
#include "codec/stages.hpp"
#include "codec/visit.hpp"

// The vector loops of quantize and dequantize, which are compiled for each instruction set. A
// tile's size is a multiple of tile_unit.
namespace qccl::detail {

/// As visit_among, for the dtypes of codes that have at most 8 bits.
template <class Visitor>
auto visit_narrow_codes(DType dtype, const Visitor& visitor) {
  return visit_among<DType::int8, DType::uint8, DType::int4, DType::uint4, DType::float8_e4m3fn,
                     DType::float8_e5m2, DType::float4_e2m1fn>(dtype, visitor);
}

/// The lanes of fp32 in the widest vector.
inline constexpr std::size_t widest_vector = tile_unit / 4;

/// The alignment that a store needs to bypass the cache. malloc gives it.
inline constexpr std::size_t stream_unit = 16;

/// The parameters of a tile: value i takes entry i >> shift. An entry is for one value or for at
/// least `widest_vector`, so a vector loads one entry a lane or one for all.
struct TileParameters {
  const std::byte* factors;      ///< Scales, or their factor_of, in fp32 at any alignment.
  const std::byte* zero_points;  ///< In int32 or fp32 at any alignment.
  unsigned shift;
  bool float_zero_points;
  /// Quantizing divides by the factors.
  bool divides;
};

/// Converts `count` parameters to fp32 or int32.
using ConvertStage = void (*)(DType, const std::byte* from, std::size_t count, std::byte* to);

struct ParameterStages {
  ConvertStage convert_scales;
  ConvertStage convert_zero_points;
  void (*multiply)(const std::byte* scales, std::size_t count, float tensor_scale, std::byte* to);
  /// Stores the factor_of each scale, and returns whether all of them are finite.
  bool (*find_factors)(const std::byte* scales, std::size_t count, Recipe, float tensor_scale,
                       std::byte* to);
  /// Codec::calibrate for the first `count` 8-bit scales, a multiple of `widest_vector`. Returns
  /// whether they cover their groups.
  bool (*choose_scales)(const Reach* reach, std::size_t count, const Codes& to);
  /// Repeats the first 4-byte entry `lead` times and each later one `repeat` times, until `count`
  /// are written. It may write up to a cache line more.
  void (*spread)(const std::byte* from, std::size_t lead, std::size_t repeat, std::size_t count,
                 std::byte* to);
};

/// Stores a tile's values, plus `addend` unless that is null, in fp32. Returns the magnitude_bits
/// of the largest result. If it `streams`, `to` is a multiple of `stream_unit`, and the stores
/// bypass the cache.
using DequantizeStage = std::int32_t (*)(const std::byte* codes, const TileParameters&,
                                         std::size_t size, const std::byte* addend, std::byte* to,
                                         bool streams);

/// Stores the codes, of at most 8 bits, of fp32 values.
using QuantizeStage = void (*)(const std::byte* values, const TileParameters&, std::size_t size,
                               std::byte* codes, Lookahead);

// Each picks the best instruction set that the machine has.
ParameterStages parameter_stages();
DequantizeStage dequantize_stage(DType codes);
QuantizeStage quantize_stage(DType codes);

}  // namespace qccl::detail
