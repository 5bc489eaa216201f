#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/decode.cpp"
#include <hwy/foreach_target.h>

#include "codec/packing-inl.hpp"
#include "codec/unaligned.hpp"
#include "codec/visit.hpp"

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
  if constexpr (encoding == Encoding::bf16) {
    return load_quad<DType::bfloat16>(from.codes, first);
  } else {
    Quad x;
    for (std::size_t k = 0; k < 4; ++k) {
      const Int header = splat(read<std::int32_t>(from.headers, block_of(tile, first, k)));
      const Float scale = scale_of(encoding, header);
      if constexpr (encoding == Encoding::fp16) {
        x[k] = load_quad<DType::float16>(from.codes, first)[k] * scale;
      } else if constexpr (encoding == Encoding::fp8) {
        x[k] = load_e4m3_over_256(from.codes + first + k * lanes) * (scale * splat(256.0F));
      } else {
        x[k] = dequantize<encoding>(load_codes<encoding>(from, first)[k], header);
      }
    }
    return x;
  }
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

}  // namespace

Decoder make_decoder(Encoding encoding, DType dtype) {
  return visit_lossy(encoding, [=]<class E>(E) {
    return visit_compressible(dtype, []<class D>(D) {
      return Decoder{may_exceed<E::value>, decode<E::value, DType::float32>,
                     decode<E::value, D::value>, decode_and_add<E::value>};
    });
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
