#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/encode.cpp"
#include <hwy/foreach_target.h>

#include "codec/coder-inl.hpp"
#include "codec/visit.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {
namespace {

QCCL_INLINE Int unsigned_max(Int a, Int b) {
  const UnsignedTag tag;
  return hn::BitCast(IntTag{}, hn::Max(hn::BitCast(tag, a), hn::BitCast(tag, b)));
}

/// The magnitude_bits of the extremes on each side of zero, lane by lane.
struct Extremes {
  Int below;
  Int above;
};

/// `count` is a multiple of min_block. Unless `two_sided`, both sides are reported as `above`.
template <bool two_sided>
QCCL_INLINE Extremes extremes_of(const std::byte* values, std::size_t count) {
  // As integers, the most positive float is the signed maximum and the most negative the unsigned.
  Int negative = splat(sign_bit);
  Int positive = splat(0);
  const std::byte* const end = values + count * sizeof(float);
  do {
    for (std::size_t i = 0; i < min_block; i += 2 * lanes, values += 2 * sizeof(Float)) {
      const Float a = load<DType::float32>(values);
      const Float b = load<DType::float32>(values + sizeof(Float));
      if constexpr (two_sided) {
        negative = unsigned_max(negative, unsigned_max(bits(a), bits(b)));
        positive = max(positive, max(bits(a), bits(b)));
      } else {
        positive = max(positive, max(magnitude_bits(a), magnitude_bits(b)));
      }
    }
  } while (values != end);
  return {negative ^ splat(sign_bit), positive};
}

template <Encoding encoding>
std::int32_t measure(const std::byte* values, Tile tile, Calibrations& to) {
  constexpr bool two_sided = Rules<encoding>::two_sided;
  Int largest = splat(0);
  for (std::size_t first = 0; first < tile.blocks(); first += lanes) {
    std::array<Int, lanes> belows;
    std::array<Int, lanes> aboves;
    HWY_UNROLL(1)
    for (std::size_t i = 0; i < lanes; ++i) {
      Extremes block{splat(0), splat(0)};
      if (first + i < tile.blocks()) {
        block = extremes_of<two_sided>(values, tile.block());
        values += tile.block() * sizeof(float);
      }
      belows[i] = block.below;
      aboves[i] = block.above;
    }
    const Int below = two_sided ? transposed_max(belows.data()) : splat(0);
    const Int above = transposed_max(aboves.data());
    const Calibration blocks = calibrate_block<encoding>(below, above);
    store_vector(blocks.header, &to.headers[first]);
    store_vector(blocks.inverse, &to.inverses[first]);
    largest = max(largest, max(below, above));
  }
  return max_of_lanes(largest);
}

template <Encoding encoding>
void quantize_tile(const std::byte* values, Tile tile, const Calibrations& blocks,
                   const Planes<std::byte>& planes, Lookahead input) {
  const Planes<std::byte> to = planes;  // A copy, which the stores cannot alias.
  for (std::size_t first = 0; first < tile.size; first += quad_size) {
    prefetch_quad(input, first);
    const Quad x = load_quad<DType::float32>(values, first);
    QuadCalibrations own;
    if constexpr (Rules<encoding>::scaled) {
      for (std::size_t k = 0; k < 4; ++k) {
        const std::size_t i = block_of(tile, first, k);
        own[k] = {splat(blocks.headers[i]), splat(blocks.inverses[i])};
      }
    }
    Coder<encoding>::encode(x, own, to, first);
  }
}

}  // namespace

Encoder make_encoder(Encoding encoding) {
  return visit_lossy(encoding, []<class E>(E) {
    Encoder encoder{nullptr, quantize_tile<E::value>};
    if constexpr (Constants<E::value>::scaled) encoder.measure = measure<E::value>;
    return encoder;
  });
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qccl::detail {

HWY_EXPORT(make_encoder);

Encoder encoder_for(Encoding encoding) { return HWY_DYNAMIC_DISPATCH(make_encoder)(encoding); }

}  // namespace qccl::detail
#endif
