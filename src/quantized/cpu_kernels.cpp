#include "quantized/cpu_kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "codec/float_environment.hpp"
#include "codec/stages.hpp"
#include "codec/stream.hpp"
#include "quantized/element.hpp"
#include "quantized/stages.hpp"

// Values cross memory once, a tile at a time. The few after the last whole tile_unit, and any that
// the vector stages cannot get right, go through the scalar definitions of element.hpp.
namespace qccl::detail::cpu {
namespace {

constexpr std::size_t tile_size = 1024;
static_assert(tile_size <= max_tile && tile_size % tile_unit == 0);

using FloatTile = std::array<std::byte, tile_size * sizeof(float)>;

/// Lays out the parameters that a tile needs, whatever their dtypes and grouping.
class ParameterLoader {
 public:
  TileParameters scales(const Codes& codes, std::size_t first, std::size_t size) {
    return *load(codes, first, size, /*invert=*/false);
  }

  /// Nothing if one of them overflows.
  std::optional<TileParameters> reciprocals(const Codes& codes, std::size_t first,
                                            std::size_t size) {
    return load(codes, first, size, /*invert=*/true);
  }

 private:
  struct Entries {
    static constexpr std::size_t capacity = tile_size + cache_line / sizeof(float);
    alignas(cache_line) std::array<float, capacity> factors;
    alignas(cache_line) std::array<std::int32_t, capacity> zero_points;
  };

  std::optional<TileParameters> load(const Codes& codes, std::size_t first, std::size_t size,
                                     bool invert) {
    // `lead` values finish the first group's run.
    const std::size_t lead = codes.run - (codes.phase + first) % codes.run;
    const bool uniform = codes.groups == 1 || lead >= size;
    const std::size_t count = uniform ? 1 : 1 + ceil_div(size - lead, codes.run);
    load_groups(codes, scalar::group_of(codes, first), count);
    if (invert && !stages_.invert(groups_.factors.data(), count)) return std::nullopt;

    const auto from = [](const Entries& entries, unsigned shift) {
      return TileParameters{entries.factors.data(), entries.zero_points.data(), shift};
    };
    if (uniform) return from(groups_, std::countr_zero(tile_size));
    // Every run starts at a multiple of this power of two.
    auto shift = static_cast<unsigned>(std::countr_zero(lead | codes.run));
    if ((std::size_t{1} << shift) < min_block) shift = 0;
    if (codes.run >> shift == 1) return from(groups_, shift);

    const std::size_t entries = ((size - 1) >> shift) + 1;
    stages_.spread(&groups_.factors, lead >> shift, codes.run >> shift, entries, &spread_.factors);
    stages_.spread(&groups_.zero_points, lead >> shift, codes.run >> shift, entries,
                   &spread_.zero_points);
    return from(spread_, shift);
  }

  /// Group 0 follows the last one.
  void load_groups(const Codes& codes, std::size_t first, std::size_t count) {
    float* scales = groups_.factors.data();
    std::int32_t* zero_points = groups_.zero_points.data();
    const std::size_t distinct = std::min(count, codes.groups);
    const std::size_t head = std::min(distinct, codes.groups - first);
    stages_.load(codes, first, head, scales, zero_points);
    if (head < distinct) stages_.load(codes, 0, distinct - head, scales + head, zero_points + head);
    for (std::size_t done = distinct; done < count; done *= 2) {
      std::copy_n(scales, std::min(done, count - done), scales + done);
      std::copy_n(zero_points, std::min(done, count - done), zero_points + done);
    }
  }

  ParameterStages stages_ = parameter_stages();
  Entries groups_;
  Entries spread_;
};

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
    const scalar::Parameters group = scalar::parameters_of(to, scalar::group_of(to, i));
    for (const std::size_t stop = std::min(end, i + to.run - (to.phase + i) % to.run); i < stop;
         ++i) {
      const auto code = scalar::quantize_one<code_dtype>(scalar::float_at(dtype, from, i), group);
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

  const auto produce = [&](std::size_t first, Tile tile, std::byte* output) {
    std::byte* sum = dtype == DType::float32 ? output : spare.data();
    std::int32_t largest = 0;
    for (const Codes& term : terms) {
      largest = dequantize_stage(term.dtype)(term.data + bytes_of(term.dtype, first),
                                             loader.scales(term, first, tile.size), tile.size,
                                             &term == terms.data() ? nullptr : sum, sum);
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
    const auto parameters = loader.reciprocals(to, first, tile.size);
    if (!parameters) return each(dtype, from, to, first, first + tile.size, codes);
    const std::byte* values = from + bytes_of(dtype, first);
    if (dtype != DType::float32) {
      arithmetic.to_floats(values, tile, spare.data());
      values = spare.data();
    }
    stage(values, *parameters, tile.size, codes);
  };
  const std::size_t done = for_each_tile(to.dtype, to.data, count, launch, produce);
  each(dtype, from, to, done, count, to.data + bytes_of(to.dtype, done));
}

}  // namespace qccl::detail::cpu
