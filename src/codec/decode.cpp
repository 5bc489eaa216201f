#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/decode.cpp"
#include <hwy/foreach_target.h>

#include "codec/coder-inl.hpp"
#include "codec/unaligned.hpp"
#include "codec/visit.hpp"
#include "format/scalar.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {
namespace {

using Source = Planes<const std::byte>;

/// A format with no scale has only its codes to go by.
template <Encoding encoding>
  requires(Constants<encoding>::family == Family::bfloat)
bool may_exceed(const Source& from, Tile tile, float limit) {
  std::int16_t largest = 0;
  for (std::size_t i = 0; i < tile.size; ++i) {
    const auto size = static_cast<std::int16_t>(read<std::uint16_t>(from.low, i) & 0x7FFFU);
    largest = size > largest ? size : largest;
  }
  return largest > std::bit_cast<std::int32_t>(limit) >> 16;
}

template <Encoding encoding>
  requires(Constants<encoding>::scaled)
bool may_exceed(const Source& from, Tile tile, float limit) {
  // An integer times the canonical NaN is that NaN. A float's code may be another.
  constexpr Family family = Constants<encoding>::family;
  constexpr bool integers = family == Family::symmetric || family == Family::affine;
  std::int32_t largest = 0;
  for (std::size_t i = 0; i < tile.blocks(); ++i) {
    auto header = read<std::int32_t>(from.headers, i);
    header = integers && header == nan_bits ? 0 : header;
    largest = header > largest ? header : largest;
  }
  return !(std::bit_cast<float>(largest) * Constants<encoding>::largest_code <= limit);
}

template <Encoding encoding>
QCCL_INLINE Quad decode_quad(Source from, Tile tile, std::size_t first) {
  QuadHeaders headers;
  if constexpr (Rules<encoding>::scaled) {
    for (std::size_t k = 0; k < 4; ++k) {
      headers[k] = splat(read<std::int32_t>(from.headers, block_of(tile, first, k)));
    }
  }
  return Coder<encoding>::decode(from, headers, first);
}

template <Encoding encoding, DType dtype>
void decode(const Source& planes, Tile tile, std::byte* to) {
  const Source from = planes;  // A copy, which the stores cannot alias.
  for (std::size_t first = 0; first < tile.size; first += quad_size) {
    store_quad<dtype>(decode_quad<encoding>(from, tile, first), to, first);
  }
}

template <Encoding encoding>
void decode_and_add(const Source& planes, Tile tile, const std::byte* addend, std::byte* to) {
  const Source from = planes;
  for (std::size_t first = 0; first < tile.size; first += quad_size) {
    add_quad(decode_quad<encoding>(from, tile, first), addend, to, first);
  }
}

/// An override for narrow affine codes. It rewrites a tile as int8 with the same values, and runs
/// an int8 stage on that. A code minus its zero point fits a byte, and a vector holds four times as
/// many bytes as floats.
template <Encoding encoding, auto stage, class... Operands>
void through_int8(const Source& planes, Tile tile, Operands... operands) {
  using Scalar = scalar::Rules<encoding>;
  const Source from = planes;
  std::array<float, max_tile_blocks> scales;
  std::array<std::int32_t, max_tile_blocks> offsets;
  for (std::size_t i = 0; i < tile.blocks(); ++i) {
    const auto header = read<std::int32_t>(from.headers, i);
    scales[i] = Scalar::scale_of(header);
    // With 128 added to each byte, none borrows from the next.
    const auto zero_point = static_cast<std::uint32_t>(Scalar::zero_point_of(header));
    offsets[i] = static_cast<std::int32_t>((128 - zero_point) * 0x01010101U);
  }
  alignas(cache_line) std::array<std::byte, max_tile> codes;
  for (std::size_t first = 0; first < tile.size; first += quad_size) {
    Int offset = splat(offsets[block_of(tile, first, 0)]);
    if constexpr (quad_size > min_block) {
      offset =
          select(hn::FirstN(IntTag{}, lanes / 2), offset, splat(offsets[block_of(tile, first, 2)]));
    }
    const Int biased = load_code_bytes<Rules<encoding>>(from, first) + offset;
    store_vector(biased ^ splat(~0x7F7F7F7F), &codes[first]);
  }
  stage({.low = codes.data(), .headers = reinterpret_cast<const std::byte*>(scales.data())}, tile,
        operands...);
}

template <Encoding encoding, DType dtype>
constexpr Decoder decoder() {
  if constexpr (Rules<encoding>::family == Family::affine && Rules<encoding>::code_bits < 8) {
    constexpr Decoder wide = decoder<Encoding::int8, dtype>();
    return {may_exceed<encoding>, through_int8<encoding, wide.to_floats>,
            through_int8<encoding, wide.to_dtype>, through_int8<encoding, wide.add>};
  } else {
    return {may_exceed<encoding>, decode<encoding, DType::float32>, decode<encoding, dtype>,
            decode_and_add<encoding>};
  }
}

}  // namespace

Decoder make_decoder(Encoding encoding, DType dtype) {
  return visit_lossy(encoding, [=]<class E>(E) {
    return visit_compressible(dtype, []<class D>(D) { return decoder<E::value, D::value>(); });
  });
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qccl::detail {

HWY_EXPORT(make_decoder);

Decoder decoder_for(Encoding encoding, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(make_decoder)(encoding, dtype);
}

}  // namespace qccl::detail
#endif
