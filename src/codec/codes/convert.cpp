#include <hwy/cache_control.h>

#include <algorithm>
#include <array>

#include "codec/codes/element.hpp"
#include "codec/codes/loader.hpp"
#include "codec/codes/stages.hpp"
#include "codec/cpu.hpp"
#include "codec/float_environment.hpp"
#include "codec/stages.hpp"
#include "codec/stream.hpp"

// Values cross memory once, a tile at a time. The few after the last whole tile_unit, and any that
// the vector stages cannot get right, go through the scalar definitions of element.hpp.
namespace qccl::detail::cpu {
namespace {

constexpr std::size_t tile_size = ParameterLoader::tile_size;
static_assert(tile_size <= max_tile && tile_size % tile_unit == 0);

using FloatTile = std::array<std::byte, tile_size * sizeof(float)>;

/// Calls `produce(first, tile, to)` for the tiles of an output. Returns how many values they hold.
template <class Produce>
std::size_t for_each_tile(DType dtype, std::byte* output, std::size_t count, Launch launch,
                          Produce produce) {
  const std::size_t end = count - count % tile_unit;
  TileStream stream;
  for (std::size_t first = 0; first < end; first += tile_size) {
    const Tile tile{std::min(tile_size, end - first), 0};
    std::byte* to = output + bytes_of(dtype, first);
    const std::size_t bytes = bytes_of(dtype, tile.size);
    const bool streams = launch.streaming && bytes >= cache_line;
    produce(first, tile, streams ? stream.tile() : to);
    if (streams) stream.push(to, bytes);
  }
  stream.flush();
  return end;
}

/// Quantizes values [first, end) into `codes`, which is where the code of `first` goes.
template <DType code_dtype>
void quantize_each(DType dtype, const std::byte* from, const Codes& to, std::size_t first,
                   std::size_t end, std::byte* codes) {
  for (std::size_t i = first; i < end;) {
    const Place place = to.place_of(i);
    const scalar::Parameters group = scalar::parameters_of(to, place.group);
    for (const std::size_t stop = std::min(end, i + place.left); i < stop; ++i) {
      const float steps = scalar::steps_of(scalar::float_at(dtype, from, i), to.recipe, group);
      const auto code = scalar::code_of<code_dtype>(steps, group);
      scalar::write_integer(code_dtype, codes, i - first, code);
    }
  }
}

}  // namespace

void dequantize(std::span<const Codes> terms, float divisor, DType dtype, std::byte* to,
                std::size_t count, Launch launch) {
  const DefaultFloatEnvironment environment;
  const Arithmetic arithmetic = arithmetic_for(dtype);
  const std::int32_t limit = scalar::bits(largest_of(dtype));
  const auto one = [&](std::size_t index) {
    return scalar::dequantize_at(terms.data(), terms.size(), divisor, dtype, index);
  };
  ParameterLoader loader;
  alignas(cache_line) FloatTile spare;

  // With nothing to do after the first stage, its own stores stream, and overlap its arithmetic.
  const bool direct = launch.streaming && terms.size() == 1 && divisor == 1 &&
                      dtype == DType::float32 &&
                      reinterpret_cast<std::uintptr_t>(to) % stream_unit == 0;
  launch.streaming &= !direct;

  const auto produce = [&](std::size_t first, Tile tile, std::byte* output) {
    std::byte* sum = dtype == DType::float32 ? output : spare.data();
    std::int32_t largest = 0;
    for (const Codes& term : terms) {
      largest = dequantize_stage(term.dtype)(term.data + bytes_of(term.dtype, first),
                                             loader.scales(term, first, tile.size), tile.size,
                                             &term == terms.data() ? nullptr : sum, sum, direct);
    }
    if (divisor != 1) {
      arithmetic.divide(sum, tile, divisor, sum);
      if (largest > limit || divisor < 1) largest = arithmetic.largest(sum, tile);
    }
    for (std::size_t i = 0; largest > limit && i < tile.size; ++i) {
      if (scalar::magnitude_bits(read<float>(sum, i)) > limit)
        scalar::write_at(sum, i, one(first + i));
    }
    if (sum != output) arithmetic.to_dtype(sum, tile, output);
  };
  for (std::size_t i = for_each_tile(dtype, to, count, launch, produce); i < count; ++i) {
    scalar::write_float(dtype, to, i, one(i));
  }
  if (direct) hwy::FlushStream();
}

void quantize(DType dtype, const std::byte* from, const Codes& to, std::size_t count,
              Launch launch) {
  const DefaultFloatEnvironment environment;
  if (to.dtype == DType::int32)
    return quantize_each<DType::int32>(dtype, from, to, 0, count, to.data);

  const auto each =
      visit_narrow_codes(to.dtype, []<class D>(D) { return quantize_each<D::value>; });
  const QuantizeStage stage = quantize_stage(to.dtype);
  const Arithmetic arithmetic = arithmetic_for(dtype);
  ParameterLoader loader;
  alignas(cache_line) FloatTile spare;

  const auto produce = [&](std::size_t first, Tile tile, std::byte* codes) {
    const auto parameters = loader.factors(to, first, tile.size);
    if (!parameters) return each(dtype, from, to, first, first + tile.size, codes);
    const std::byte* values = from + bytes_of(dtype, first);
    const Lookahead next(values, bytes_of(dtype), launch.rereading ? count : tile_size);
    if (dtype != DType::float32) {
      arithmetic.to_floats(values, tile, spare.data());
      values = spare.data();
    }
    stage(values, *parameters, tile.size, codes, next);
  };
  const std::size_t done = for_each_tile(to.dtype, to.data, count, launch, produce);
  each(dtype, from, to, done, count, to.data + bytes_of(to.dtype, done));
}

}  // namespace qccl::detail::cpu
