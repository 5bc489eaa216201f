#pragma once

#include <cstddef>
#include <cstdint>

#include "codec/codec.hpp"
#include "codec/visit.hpp"

// The vector loops of quantize and dequantize, which are compiled for each instruction set. A
// tile's size is a multiple of tile_unit.
namespace qccl::detail {

/// As visit_among, for the dtypes of codes that have at most 8 bits.
template <class Visitor>
auto visit_narrow_codes(DType dtype, const Visitor& visitor) {
  return visit_among<DType::int8, DType::uint8, DType::int4, DType::uint4, DType::float8_e4m3fn,
                     DType::float8_e5m2>(dtype, visitor);
}

/// The parameters of a tile: value i takes entry i >> shift. The shift is 0 or at least 5, so a
/// vector loads one entry a lane or one for all.
struct TileParameters {
  const std::byte* factors;      ///< Scales or their reciprocals, in fp32 at any alignment.
  const std::byte* zero_points;  ///< In int32 at any alignment.
  unsigned shift;
};

/// Converts `count` parameters to fp32 or int32.
using ConvertStage = void (*)(DType, const std::byte* from, std::size_t count, std::byte* to);

struct ParameterStages {
  ConvertStage convert_scales;
  ConvertStage convert_zero_points;
  /// Stores reciprocals, and returns whether all of them are finite.
  bool (*invert)(const std::byte* scales, std::size_t count, std::byte* to);
  /// Repeats the first 4-byte entry `lead` times and each later one `repeat` times, until `count`
  /// are written. It may write up to a cache line more.
  void (*spread)(const std::byte* from, std::size_t lead, std::size_t repeat, std::size_t count,
                 std::byte* to);
};

/// Stores a tile's values, plus `addend` unless that is null, in fp32. Returns the magnitude_bits
/// of the largest result.
using DequantizeStage = std::int32_t (*)(const std::byte* codes, const TileParameters&,
                                         std::size_t size, const std::byte* addend, std::byte* to);

/// Stores the codes, of at most 8 bits, of fp32 values.
using QuantizeStage = void (*)(const std::byte* values, const TileParameters&, std::size_t size,
                               std::byte* codes);

// Each picks the best instruction set that the machine has.
ParameterStages parameter_stages();
DequantizeStage dequantize_stage(DType codes);
QuantizeStage quantize_stage(DType codes);

}  // namespace qccl::detail
