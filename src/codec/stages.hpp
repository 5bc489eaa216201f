#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "format/layout.hpp"
#include "qccl/dtype.hpp"
#include "qccl/format.hpp"
#include "support/memory.hpp"

// A fused step crosses memory once, a tile at a time. Each tile passes through a few of these
// stages while it is in L1. They are compiled for each instruction set, and the step is not.

namespace qccl::detail {

inline constexpr std::size_t max_tile = 2048;
inline constexpr std::size_t max_tile_blocks = max_tile / min_block;
/// The values in four of the widest vectors.
inline constexpr std::size_t tile_unit = 64;

struct Tile {
  /// Values: whole blocks, a multiple of tile_unit, and at most max_tile.
  std::size_t size;
  /// The base-2 logarithm of the block size.
  unsigned shift;

  [[nodiscard]] constexpr std::size_t block() const { return std::size_t{1} << shift; }
  [[nodiscard]] constexpr std::size_t blocks() const { return size >> shift; }
};

/// Where the parts of a tile's encoded form are.
template <class Byte>
struct Planes {
  Byte* low;   ///< The codes, or their low bits if the format has two planes.
  Byte* high;  ///< Their other bits.
  Byte* headers;

  // NOLINTNEXTLINE(*-explicit-constructor): as a pointer converts.
  operator Planes<const std::byte>() const
    requires(!std::is_const_v<Byte>)
  {
    return {low, high, headers};
  }
};

/// A later tile of an array, which a stage asks for as it goes. Otherwise memory would be idle
/// while a tile is in L1. It may lie past the array's end, since a prefetch never faults.
struct Lookahead {
  Lookahead(const std::byte* tile, std::size_t element_bytes, std::size_t distance = 2 * max_tile)
      : address(reinterpret_cast<std::uintptr_t>(tile) + distance * element_bytes),
        element(element_bytes) {}

  std::uintptr_t address;
  std::size_t element;
};

/// The Calibration of each block of a tile.
struct alignas(cache_line) Calibrations {
  std::array<std::int32_t, max_tile_blocks> headers;
  std::array<float, max_tile_blocks> inverses;
};

// Below, `values`, `addend` and `residual` are fp32 at any alignment. An output may be an input.

/// The stages that write one encoding.
struct Encoder {
  /// Calibrates each block, and returns the magnitude_bits of the tile's largest value. Null
  /// if the format has no scale.
  std::int32_t (*measure)(const std::byte* values, Tile, Calibrations&);
  /// Writes the codes. The values of a spoiled block must be zeros. With no scale, finite
  /// values must be in the format's range.
  void (*quantize)(const std::byte* values, Tile, const Calibrations&, const Planes<std::byte>&,
                   Lookahead);
};

/// The stages that read one encoding. They do not saturate.
struct Decoder {
  /// False only if every value is at most `limit` in magnitude, or else is the canonical NaN of a
  /// block whose header is nan_bits.
  bool (*may_exceed)(const Planes<const std::byte>&, Tile, float limit);
  void (*to_floats)(const Planes<const std::byte>&, Tile, std::byte* to);
  void (*to_dtype)(const Planes<const std::byte>&, Tile, std::byte* to);
  void (*add)(const Planes<const std::byte>&, Tile, const std::byte* addend, std::byte* to);
};

/// The stages on dense values, for one dtype.
struct Arithmetic {
  void (*to_floats)(const std::byte* from, Tile, std::byte* to);
  /// Does not saturate, and a NaN must be canonical.
  void (*to_dtype)(const std::byte* values, Tile, std::byte* to);
  void (*add)(const std::byte* from, Tile, const std::byte* addend, std::byte* to);
  void (*add_floats)(const std::byte* values, Tile, const std::byte* addend, std::byte* to);
  void (*add_residual)(const std::byte* from, Tile, const std::byte* residual, std::byte* to);
  void (*divide)(const std::byte* values, Tile, float divisor, std::byte* to);
  /// The magnitude_bits of the largest value.
  std::int32_t (*largest)(const std::byte* values, Tile);
  std::int32_t (*largest_prefetching)(const std::byte* values, Tile, Lookahead);
  /// Bit i is set if the i-th min_block values have one that is above `limit` or is a NaN.
  std::uint64_t (*find_exceeding)(const std::byte* values, Tile, float limit);
  void (*find_residual)(const std::byte* values, Tile, const std::byte* decoded, float divisor,
                        std::byte* residual);
};

// Each picks the best instruction set that the machine has.
Encoder encoder_for(Encoding encoding);
Decoder decoder_for(Encoding encoding, DType dtype);
Arithmetic arithmetic_for(DType dtype);

}  // namespace qccl::detail
