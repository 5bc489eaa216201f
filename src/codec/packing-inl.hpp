// Moves the codes of a quad between lanes and their planes on the wire.

#if defined(QCCL_CODEC_PACKING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QCCL_CODEC_PACKING_INL
#undef QCCL_CODEC_PACKING_INL
#else
#define QCCL_CODEC_PACKING_INL
#endif

#include <algorithm>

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

template <class Byte>
QCCL_INLINE QuadCodes from_bytes(const std::byte* from) {
  QuadCodes codes;
  for (std::size_t k = 0; k < 4; ++k) codes[k] = load_narrow<Byte>(from + k * lanes);
  return codes;
}

/// Selects `width` bits of each byte, from bit `shift` up.
template <int width, int shift = 0>
QCCL_INLINE Int field_mask() {
  return splat(static_cast<std::int32_t>(0x01010101U * ((1U << width) - 1) << shift));
}

/// Hides a factor from GCC, which would turn one multiplication by it into five shifts and adds.
QCCL_INLINE Int opaque(std::int32_t factor) {
  asm("" : "+r"(factor));
  return splat(factor);
}

/// A plane of fields that are narrower than a byte, the first in the lowest bits. `store` and
/// `load` move the quad that starts at value `first`, as a vector with a byte for each value. The
/// field is at bit `shift` of that byte, whose other bits are zero. A width with no definition here
/// does not compile.
template <int width, int shift = 0>
struct Plane;

template <>
struct Plane<4> {
  /// A 16-bit lane for each two codes. The scalar target needs two vectors for a quad.
  using PairTag = hn::ScalableTag<std::uint16_t>;
  using PackedTag = hn::Rebind<std::uint8_t, PairTag>;
  static constexpr std::size_t pair_lanes = hn::MaxLanes(PairTag{});

  QCCL_INLINE static void store(Int bytes, std::byte* plane, std::size_t first) {
    std::array<std::byte, quad_size> codes;
    store_vector(bytes, codes.data());
    for (std::size_t i = 0; i < quad_size / 2; i += pair_lanes) {
      const auto pairs = load_vector(PairTag{}, &codes[2 * i]);
      store_vector(hn::TruncateTo(PackedTag{}, pairs | hn::ShiftRight<4>(pairs)),
                   plane + first / 2 + i);
    }
  }

  QCCL_INLINE static Int load(const std::byte* plane, std::size_t first) {
    std::array<std::byte, quad_size> codes;
    for (std::size_t i = 0; i < quad_size / 2; i += pair_lanes) {
      const auto pairs = hn::PromoteTo(PairTag{}, load_vector(PackedTag{}, plane + first / 2 + i));
      store_vector((pairs | hn::ShiftLeft<4>(pairs)) & hn::Set(PairTag{}, 0x0F0F), &codes[2 * i]);
    }
    return load_vector(IntTag{}, codes.data());
  }
};

template <int shift>
struct Plane<2, shift> {
  QCCL_INLINE static void store(Int bytes, std::byte* plane, std::size_t first) {
    // The product moves a lane's four fields to its top byte, and nothing else reaches that far.
    const Int packed = shift_right<24>(bytes * opaque(0x01041040 >> shift));
    store_narrow<std::uint8_t>(packed, plane + first / 4);
  }

  QCCL_INLINE static Int load(const std::byte* plane, std::size_t first) {
    // The product puts fields 0 and 2 in place, and the shift 1 and 3.
    const Int even = load_narrow<std::uint8_t>(plane + first / 4) * opaque(0x1001 << shift);
    return (even | shift_left<6>(even)) & field_mask<2, shift>();
  }
};

template <int shift>
struct Plane<1, shift> {
#if HWY_TARGET == HWY_SCALAR
  // A quad is half of a byte here. Quads are stored in order, so the first half clears the second.
  // Each product adds up shifted copies, of which only the wanted bits are kept.

  QCCL_INLINE static void store(Int bytes, std::byte* plane, std::size_t first) {
    const auto word = static_cast<std::uint32_t>(hn::GetLane(bytes)) >> shift;
    const auto half = static_cast<std::byte>(word * 0x01020408U >> 24);
    plane[first / 8] = first % 8 == 0 ? half : plane[first / 8] | half << 4;
  }

  QCCL_INLINE static Int load(const std::byte* plane, std::size_t first) {
    const int half = std::to_integer<int>(plane[first / 8] >> first % 8) & 0xF;
    return splat(half * 0x00204081 << shift) & field_mask<1, shift>();
  }
#else
  // The plane is a mask with a bit for each byte. Highway may touch 8 bytes of one that has fewer.
  using ByteTag = hn::Repartition<std::uint8_t, IntTag>;
  using MaskBits = std::array<std::uint8_t, std::max<std::size_t>(quad_size / 8, 8)>;

  QCCL_INLINE static void store(Int bytes, std::byte* plane, std::size_t first) {
    const auto set = hn::BitCast(ByteTag{}, bytes) == hn::Set(ByteTag{}, 1 << shift);
    MaskBits mask;
    hn::StoreMaskBits(ByteTag{}, set, mask.data());
    std::memcpy(plane + first / 8, mask.data(), quad_size / 8);
  }

  QCCL_INLINE static Int load(const std::byte* plane, std::size_t first) {
    MaskBits mask{};
    std::memcpy(mask.data(), plane + first / 8, quad_size / 8);
    const auto set = hn::LoadMaskBits(ByteTag{}, mask.data());
    return hn::BitCast(IntTag{}, hn::IfThenElseZero(set, hn::Set(ByteTag{}, 1 << shift)));
  }
#endif
};

// Below, a `Code` says how codes are stored, by its `low_bits`, `high_bits` and `is_signed`. A
// format's Rules are one.

/// Stores the codes of the quad that starts at value `first`.
template <class Code>
QCCL_INLINE void store_codes(const QuadCodes& codes, Planes<std::byte> to, std::size_t first) {
  constexpr int low = Code::low_bits;
  constexpr int high = Code::high_bits;
  const Int bytes = to_bytes<Code::is_signed>(codes);
  if constexpr (low == 8 && high == 0) {
    store_vector(bytes, to.low + first);
  } else if constexpr (high == 0) {
    Plane<low>::store(bytes, to.low, first);
  } else {
    Plane<low>::store(bytes & field_mask<low>(), to.low, first);
    Plane<high, low>::store(bytes & field_mask<high, low>(), to.high, first);
  }
}

/// Loads codes that are narrower than a byte, one to a byte.
template <class Code>
QCCL_INLINE Int load_code_bytes(Planes<const std::byte> from, std::size_t first) {
  static_assert(!Code::is_signed, "nothing here extends the sign of a narrow code");
  const Int low = Plane<Code::low_bits>::load(from.low, first);
  if constexpr (Code::high_bits == 0) {
    return low;
  } else {
    return low | Plane<Code::high_bits, Code::low_bits>::load(from.high, first);
  }
}

template <class Code>
QCCL_INLINE QuadCodes load_codes(Planes<const std::byte> from, std::size_t first) {
  if constexpr (Code::low_bits == 8 && Code::high_bits == 0) {
    using Byte = std::conditional_t<Code::is_signed, std::int8_t, std::uint8_t>;
    return from_bytes<Byte>(from.low + first);
  } else {
    alignas(Int) std::array<std::byte, quad_size> bytes;
    store_vector(load_code_bytes<Code>(from, first), bytes.data());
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
