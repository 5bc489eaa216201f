#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "codec/codes/element.hpp"
#include "codec/codes/stages.hpp"
#include "codec/cpu.hpp"
#include "codec/float_environment.hpp"
#include "codec/stages.hpp"
#include "codec/stream.hpp"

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
  static constexpr std::size_t entry_bytes = 4;
  struct alignas(cache_line) Entries : std::array<std::byte, tile_size * entry_bytes + cache_line> {
  };
  static constexpr Entries zeros{};

  /// `count` groups from `first` on, where group 0 follows the last of `total`.
  struct Groups {
    std::size_t first;
    std::size_t count;
    std::size_t total;
  };

  std::optional<TileParameters> load(const Codes& codes, std::size_t first, std::size_t size,
                                     bool invert) {
    // `lead` values finish the first group's run.
    const std::size_t lead = codes.run - (codes.phase + first) % codes.run;
    const bool uniform = codes.groups == 1 || lead >= size;
    const std::size_t count = uniform ? 1 : 1 + ceil_div(size - lead, codes.run);
    const Groups groups{scalar::group_of(codes, first), count, codes.groups};
    TileParameters tile{
        entries_of(groups, codes.scale, codes.scale_dtype, stages_.convert_scales, factors_),
        entries_of(groups, codes.zero_point, codes.zero_point_dtype, stages_.convert_zero_points,
                   zero_points_),
        std::countr_zero(tile_size)};
    if (invert) {
      if (!stages_.invert(tile.factors, count, factors_.data())) return std::nullopt;
      tile.factors = factors_.data();
    }
    if (uniform) return tile;

    // Every run starts at a multiple of this power of two.
    tile.shift = static_cast<unsigned>(std::countr_zero(lead | codes.run));
    if ((std::size_t{1} << tile.shift) < min_block) tile.shift = 0;
    if (codes.run >> tile.shift == 1) return tile;

    const auto spread = [&](const std::byte*& entries, Entries& to) {
      if (entries == zeros.data()) return;
      stages_.spread(entries, lead >> tile.shift, codes.run >> tile.shift,
                     ((size - 1) >> tile.shift) + 1, to.data());
      entries = to.data();
    };
    spread(tile.factors, spread_factors_);
    spread(tile.zero_points, spread_zero_points_);
    return tile;
  }

  /// An entry for each group: the tensor's own parameters if they will do, or else in `spare`.
  static const std::byte* entries_of(Groups groups, const std::byte* parameters, DType dtype,
                                     ConvertStage convert, Entries& spare) {
    if (parameters == nullptr) return zeros.data();
    const std::size_t distinct = std::min(groups.count, groups.total);
    const std::size_t head = std::min(distinct, groups.total - groups.first);
    const std::byte* start = parameters + bytes_of(dtype, groups.first);
    if (head == groups.count && bytes_of(dtype) == entry_bytes) return start;

    std::byte* to = spare.data();
    convert(dtype, start, head, to);
    if (head < distinct) convert(dtype, parameters, distinct - head, to + head * entry_bytes);
    for (std::size_t done = distinct; done < groups.count; done *= 2) {
      std::copy_n(to, std::min(done, groups.count - done) * entry_bytes, to + done * entry_bytes);
    }
    return to;
  }

  ParameterStages stages_ = parameter_stages();
  Entries factors_;
  Entries zero_points_;
  Entries spread_factors_;
  Entries spread_zero_points_;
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
