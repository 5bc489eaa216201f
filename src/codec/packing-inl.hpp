// Moves the codes of a quad between lanes and their planes on the wire.

#if defined(QCCL_CODEC_PACKING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QCCL_CODEC_PACKING_INL
#undef QCCL_CODEC_PACKING_INL
#else
#define QCCL_CODEC_PACKING_INL
#endif

#include "codec/elements-inl.hpp"
#include "codec/stages.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {

using QuadCodes = std::array<Int, 4>;

/// The index in its tile of the block of a quad's k-th vector. Vectors that share a block at any
/// block size get the same expression, so that the compiler loads their header once.
QCCL_INLINE std::size_t block_of(Tile tile, std::size_t first, std::size_t k) {
  return (first + k * lanes / min_block * min_block) >> tile.shift;
}

/// The codes as bytes, in order. They must fit a signed or an unsigned byte, as `is_signed` says.
template <bool is_signed>
QCCL_INLINE Int to_bytes(const QuadCodes& codes) {
  const auto [a, b, c, d] = codes;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // x86 packs within each 128 bits. One shuffle at the end restores the order, where Highway's
  // portable operations would spend one on every step.
#if HWY_TARGET == HWY_AVX2
  const auto ab = _mm256_packs_epi32(a.raw, b.raw);
  const auto cd = _mm256_packs_epi32(c.raw, d.raw);
  const Int mixed{is_signed ? _mm256_packs_epi16(ab, cd) : _mm256_packus_epi16(ab, cd)};
  static constexpr std::array order{0, 4, 1, 5, 2, 6, 3, 7};
#else
  const auto ab = _mm512_packs_epi32(a.raw, b.raw);
  const auto cd = _mm512_packs_epi32(c.raw, d.raw);
  const Int mixed{is_signed ? _mm512_packs_epi16(ab, cd) : _mm512_packus_epi16(ab, cd)};
  static constexpr std::array order{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
#endif
  return hn::TableLookupLanes(mixed, hn::SetTableIndices(IntTag{}, order.data()));
#elif HWY_TARGET == HWY_SCALAR
  const Int byte = splat(0xFF);
  return (a & byte) | shift_left<8>(b & byte) | shift_left<16>(c & byte) | shift_left<24>(d);
#else
  const hn::Repartition<std::uint16_t, IntTag> halves;
  const hn::Repartition<std::uint8_t, IntTag> bytes;
  const auto ab = hn::ConcatEven(halves, hn::BitCast(halves, b), hn::BitCast(halves, a));
  const auto cd = hn::ConcatEven(halves, hn::BitCast(halves, d), hn::BitCast(halves, c));
  return hn::BitCast(IntTag{},
                     hn::ConcatEven(bytes, hn::BitCast(bytes, cd), hn::BitCast(bytes, ab)));
#endif
}

/// The sign of each value in the top bit of a byte, in order.
QCCL_INLINE Int sign_bytes(const Quad& x) {
  constexpr bool saturates = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
  QuadCodes signs;
  for (std::size_t k = 0; k < 4; ++k) {
    signs[k] = saturates ? bits(x[k]) : shift_right<24>(bits(x[k]));
  }
  return to_bytes<true>(signs) & splat(~0x7F7F7F7F);
}

template <class Byte>
QCCL_INLINE QuadCodes from_bytes(const std::byte* from) {
  QuadCodes codes;
  for (std::size_t k = 0; k < 4; ++k) codes[k] = load_narrow<Byte>(from + k * lanes);
  return codes;
}

// int4 and int6 are packed from, and unpacked to, one code a byte. Their low four bits are the
// nibbles, and bits 4 and 5 the crumbs.

/// A 16-bit lane for each two codes. The scalar target needs two vectors for a quad.
using PairTag = hn::ScalableTag<std::uint16_t>;
using PackedPairTag = hn::Rebind<std::uint8_t, PairTag>;
inline constexpr std::size_t pair_lanes = hn::MaxLanes(PairTag{});

QCCL_INLINE void store_nibbles(Int bytes, std::byte* to) {
  std::array<std::byte, quad_size> codes;
  store_vector(bytes, codes.data());
  for (std::size_t i = 0; i < quad_size / 2; i += pair_lanes) {
    const auto pairs = load_vector(PairTag{}, &codes[2 * i]);
    store_vector(hn::TruncateTo(PackedPairTag{}, pairs | hn::ShiftRight<4>(pairs)), to + i);
  }
}

QCCL_INLINE Int load_nibbles(const std::byte* from) {
  std::array<std::byte, quad_size> codes;
  for (std::size_t i = 0; i < quad_size / 2; i += pair_lanes) {
    const auto pairs = hn::PromoteTo(PairTag{}, load_vector(PackedPairTag{}, from + i));
    store_vector((pairs | hn::ShiftLeft<4>(pairs)) & hn::Set(PairTag{}, 0x0F0F), &codes[2 * i]);
  }
  return load_vector(IntTag{}, codes.data());
}

/// Hides a factor from GCC, which would turn one multiplication by it into five shifts and adds.
QCCL_INLINE Int opaque(std::int32_t factor) {
  asm("" : "+r"(factor));
  return splat(factor);
}

QCCL_INLINE void store_crumbs(Int bytes, std::byte* to) {
  // The product moves a lane's four crumbs to its top byte, and nothing else reaches that far.
  store_narrow<std::uint8_t>(shift_right<24>((bytes & splat(0x30303030)) * opaque(0x104104)), to);
}

QCCL_INLINE Int load_crumbs(const std::byte* from) {
  // The product puts crumbs 0 and 2 in place, and the shift 1 and 3.
  const Int even = load_narrow<std::uint8_t>(from) * opaque(0x10010);
  return (even | shift_left<6>(even)) & splat(0x30303030);
}

/// Stores the codes, of at most 8 bits, of the quad that starts at value `first`.
template <Encoding encoding>
QCCL_INLINE void store_codes(const QuadCodes& codes, Planes<std::byte> to, std::size_t first) {
  const Int bytes = to_bytes < encoding == Encoding::int8 > (codes);
  if constexpr (encoding == Encoding::int4) {
    store_nibbles(bytes, to.codes + first / 2);
  } else if constexpr (encoding == Encoding::int6) {
    store_nibbles(bytes & splat(0x0F0F0F0F), to.codes + first / 2);
    store_crumbs(bytes, to.crumbs + first / 4);
  } else {
    store_vector(bytes, to.codes + first);
  }
}

/// Loads the codes of int4 or int6, one to a byte.
template <Encoding encoding>
QCCL_INLINE Int load_code_bytes(Planes<const std::byte> from, std::size_t first) {
  const Int nibbles = load_nibbles(from.codes + first / 2);
  return encoding == Encoding::int6 ? nibbles | load_crumbs(from.crumbs + first / 4) : nibbles;
}

/// Loads the codes of an integer format.
template <Encoding encoding>
QCCL_INLINE QuadCodes load_codes(Planes<const std::byte> from, std::size_t first) {
  if constexpr (encoding == Encoding::int8) {
    return from_bytes<std::int8_t>(from.codes + first);
  } else if constexpr (encoding == Encoding::qint8) {
    return from_bytes<std::uint8_t>(from.codes + first);
  } else {
    alignas(Int) std::array<std::byte, quad_size> bytes;
    store_vector(load_code_bytes<encoding>(from, first), bytes.data());
    return from_bytes<std::uint8_t>(bytes.data());
  }
}

/// Loads E4M3 codes that are not NaN, as 1/256 of their values: that is how they read as halves.
QCCL_INLINE Float load_e4m3_over_256(const std::byte* from) {
  const hn::Rebind<std::int16_t, FloatTag> words;
  const hn::Rebind<std::uint16_t, FloatTag> halves;
  const auto codes = hn::PromoteTo(words, load_vector(hn::Rebind<std::int8_t, FloatTag>{}, from));
  return widen_halves(hn::BitCast(halves, hn::ShiftLeft<7>(codes)) & hn::Set(halves, 0xBF80));
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
