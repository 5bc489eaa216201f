#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "codec/codes/stages.hpp"

namespace qccl::detail {

/// Lays out the parameters that a tile of values needs, whatever their dtypes and grouping. A
/// result lasts until the next call.
class ParameterLoader {
 public:
  static constexpr std::size_t tile_size = 1024;

  /// For dequantizing values [first, first + size).
  TileParameters scales(const Codes& codes, std::size_t first, std::size_t size) {
    return *load(codes, first, size, /*quantizes=*/false);
  }

  /// For quantizing them. Nothing if a reciprocal overflows.
  std::optional<TileParameters> factors(const Codes& codes, std::size_t first, std::size_t size) {
    return load(codes, first, size, /*quantizes=*/true);
  }

 private:
  static constexpr std::size_t entry_bytes = 4;
  struct alignas(cache_line) Entries : std::array<std::byte, tile_size * entry_bytes + cache_line> {
  };
  static constexpr Entries zeros{};

  std::optional<TileParameters> load(const Codes& codes, std::size_t first, std::size_t size,
                                     bool quantizes);
  bool load_groups(const Codes& codes, std::size_t first, std::size_t count, bool quantizes,
                   TileParameters& tile);
  static void repeat(Entries& entries, std::size_t period, std::size_t done, std::size_t count);

  ParameterStages stages_ = parameter_stages();
  Entries factors_;
  Entries zero_points_;
  Entries spread_factors_;
  Entries spread_zero_points_;
};

}  // namespace qccl::detail
