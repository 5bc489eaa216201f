#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/decode.cpp"
#include <hwy/foreach_target.h>

#include "codec/packing-inl.hpp"
#include "codec/unaligned.hpp"
#include "codec/visit.hpp"
#include "format/scalar.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {
namespace {

using Source = Planes<const std::byte>;

template <Encoding encoding>
bool may_exceed(const Source& from, Tile tile, float limit) {
  if constexpr (encoding == Encoding::bf16) {
    std::int16_t largest = 0;
    for (std::size_t i = 0; i < tile.size; ++i) {
      const auto size = static_cast<std::int16_t>(read<std::uint16_t>(from.codes, i) & 0x7FFFU);
      largest = size > largest ? size : largest;
    }
    return largest > std::bit_cast<std::int32_t>(limit) >> 16;
  } else {
    std::int32_t largest = 0;
    for (std::size_t i = 0; i < tile.blocks(); ++i) {
      const auto header = read<std::int32_t>(from.headers, i);
      largest = header > largest ? header : largest;
    }
    return !(std::bit_cast<float>(largest) * largest_code(encoding) <= limit);
  }
}

template <Encoding encoding>
QCCL_INLINE Quad decode_quad(Source from, Tile tile, std::size_t first) {
  if constexpr (encoding == Encoding::bf16) return load_quad<DType::bfloat16>(from.codes, first);
  std::array<Int, 4> headers;
  for (std::size_t k = 0; k < 4; ++k) {
    headers[k] = splat(read<std::int32_t>(from.headers, block_of(tile, first, k)));
  }
  Quad x;
  if constexpr (encoding == Encoding::fp16) {
    x = load_quad<DType::float16>(from.codes, first);
    for (std::size_t k = 0; k < 4; ++k) x[k] *= scale_of(encoding, headers[k]);
  } else if constexpr (encoding == Encoding::fp8) {
    for (std::size_t k = 0; k < 4; ++k) {
      const Float scale = scale_of(encoding, headers[k]) * splat(256.0F);
      x[k] = load_e4m3_over_256(from.codes + first + k * lanes) * scale;
    }
  } else {
    const QuadCodes codes = load_codes<encoding>(from, first);
    for (std::size_t k = 0; k < 4; ++k) x[k] = dequantize<encoding>(codes[k], headers[k]);
  }
  return x;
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

/// Rewrites an int4 or int6 tile as int8 with the same values, and runs an int8 stage on that. A
/// code minus its zero point fits a byte, and a vector holds four times as many bytes as floats.
template <Encoding encoding, auto stage, class... Operands>
void through_int8(const Source& planes, Tile tile, Operands... operands) {
  const Source from = planes;
  std::array<float, max_tile_blocks> scales;
  std::array<std::int32_t, max_tile_blocks> offsets;
  for (std::size_t i = 0; i < tile.blocks(); ++i) {
    const auto header = read<std::int32_t>(from.headers, i);
    scales[i] = scalar::scale_of(encoding, header);
    // With 128 added to each byte, none borrows from the next.
    const auto zero_point = static_cast<std::uint32_t>(scalar::zero_point_of(encoding, header));
    offsets[i] = static_cast<std::int32_t>((128 - zero_point) * 0x01010101U);
  }
  alignas(cache_line) std::array<std::byte, max_tile> codes;
  for (std::size_t first = 0; first < tile.size; first += quad_size) {
    Int offset = splat(offsets[block_of(tile, first, 0)]);
    if constexpr (quad_size > min_block) {
      offset =
          select(hn::FirstN(IntTag{}, lanes / 2), offset, splat(offsets[block_of(tile, first, 2)]));
    }
    const Int biased = load_code_bytes<encoding>(from, first) + offset;
    store_vector(biased ^ splat(~0x7F7F7F7F), &codes[first]);
  }
  stage({.codes = codes.data(), .headers = reinterpret_cast<const std::byte*>(scales.data())}, tile,
        operands...);
}

template <Encoding encoding, DType dtype>
constexpr Decoder decoder() {
  if constexpr (code_bits(encoding) < 8) {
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
