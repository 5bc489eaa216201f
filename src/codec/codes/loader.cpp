#include "codec/codes/loader.hpp"

#include <algorithm>
#include <bit>

#include "codec/codes/element.hpp"

namespace qccl::detail {

/// Points `tile` at an entry for each of `count` groups: the tensor's own parameters, if they will
/// do. Returns false if a reciprocal overflows.
bool ParameterLoader::load_groups(const Codes& codes, std::size_t first, std::size_t count,
                                  bool quantizes, TileParameters& tile) {
  const auto entries = [&](const std::byte* all, DType dtype, ConvertStage convert,
                           Entries& spare) -> const std::byte* {
    if (all == nullptr) return zeros.data();
    if (bytes_of(dtype) == entry_bytes) return all + bytes_of(dtype, first);
    convert(dtype, all + bytes_of(dtype, first), count, spare.data());
    return spare.data();
  };
  tile.zero_points = entries(
      codes.zero_point, codes.zero_point_dtype,
      tile.float_zero_points ? stages_.convert_scales : stages_.convert_zero_points, zero_points_);
  const std::byte* scales =
      entries(codes.scale, codes.scale_dtype, stages_.convert_scales, factors_);
  const float tensor_scale = scalar::tensor_scale_of(codes);

  tile.factors = quantizes || tensor_scale != 1 ? factors_.data() : scales;
  if (quantizes) {
    return stages_.find_factors(scales, count, codes.recipe, tensor_scale, factors_.data()) ||
           tile.divides;
  }
  if (tensor_scale != 1) stages_.multiply(scales, count, tensor_scale, factors_.data());
  return true;
}

/// Continues the first `done` entries, which are at least a period, until there are `count`.
void ParameterLoader::repeat(Entries& entries, std::size_t period, std::size_t done,
                             std::size_t count) {
  for (std::size_t back = done - done % period; done < count; done += back, back *= 2) {
    std::byte* to = &entries[done * entry_bytes];
    std::copy_n(to - back * entry_bytes, std::min(back, count - done) * entry_bytes, to);
  }
}

std::optional<TileParameters> ParameterLoader::load(const Codes& codes, std::size_t first,
                                                    std::size_t size, bool quantizes) {
  const Grouping& grouping = codes.grouping;
  const std::size_t run = grouping.run();
  Place place = codes.place_of(first);
  const bool uniform = place.left >= size;
  const bool one_row = place.left_in_row >= size;

  // Every run starts at a multiple of this power of two.
  const std::size_t starts =
      uniform ? tile_size : place.left | run | (one_row ? 0 : grouping.row());
  const unsigned shift = starts % widest_vector == 0 ? std::countr_zero(starts) : 0;
  TileParameters tile{.shift = shift,
                      .float_zero_points = is_compressible(codes.zero_point_dtype),
                      .divides = codes.recipe == Recipe::float8};
  const auto entries_for = [&](std::size_t values) { return ((values - 1) >> shift) + 1; };
  if (uniform || (one_row && run >> shift == 1)) {
    if (!load_groups(codes, place.group, entries_for(size), quantizes, tile)) return std::nullopt;
    return tile;
  }

  // Row by row, each group gets as many entries as its run needs.
  const bool affine = codes.zero_point != nullptr;
  for (std::size_t done = 0; done < size; place = codes.place_of(first + done)) {
    if (grouping.dims == 1 && done >= grouping.row()) {
      const std::size_t period = grouping.row() >> shift;
      repeat(spread_factors_, period, done >> shift, entries_for(size));
      if (affine) repeat(spread_zero_points_, period, done >> shift, entries_for(size));
      break;
    }
    const std::size_t values = std::min(place.left_in_row, size - done);
    const std::size_t groups = 1 + ceil_div(values - std::min(values, place.left), run);
    if (!load_groups(codes, place.group, groups, quantizes, tile)) return std::nullopt;
    const auto spread = [&](const std::byte* entries, Entries& to) {
      stages_.spread(entries, place.left >> shift, run >> shift, entries_for(values),
                     &to[(done >> shift) * entry_bytes]);
    };
    spread(tile.factors, spread_factors_);
    if (affine) spread(tile.zero_points, spread_zero_points_);
    done += values;
  }
  tile.factors = spread_factors_.data();
  if (affine) tile.zero_points = spread_zero_points_.data();
  return tile;
}

}  // namespace qccl::detail
