// Vectors of bytes, and the operations on them that Highway 1.0 lacks or does slowly.

#if defined(QCCL_LOSSLESS_BYTES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QCCL_LOSSLESS_BYTES_INL
#undef QCCL_LOSSLESS_BYTES_INL
#else
#define QCCL_LOSSLESS_BYTES_INL
#endif

#include <hwy/highway.h>

#include <cstring>

#include "lossless/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::lossless::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<Byte, group>;
using Bytes = hn::Vec<Tag>;
using Mask = hn::Mask<Tag>;
inline constexpr Tag tag;
inline constexpr std::size_t lanes = hn::MaxLanes(tag);

HWY_INLINE Word load_word(const Byte* from) {
  Word word;
  std::memcpy(&word, from, sizeof word);
  return word;
}

HWY_INLINE void store_word(Word word, Byte* to) { std::memcpy(to, &word, sizeof word); }

template <class D>
HWY_INLINE Word bits_of(D d, hn::Mask<D> mask) {
  Word bits = 0;
  hn::StoreMaskBits(d, mask, reinterpret_cast<Byte*>(&bits));
  return bits;
}

/// The mask of the vector that starts at byte `first` of a group, from the group's word.
HWY_INLINE Mask mask_at(const Byte* word, std::size_t first) {
  Word bits = 0;
  std::memcpy(&bits, word + first / 8, ceil_div(lanes, 8));
  bits >>= first % 8;
  return hn::LoadMaskBits(tag, reinterpret_cast<const Byte*>(&bits));
}

HWY_INLINE Mask top_bit(Bytes bytes) {
  const hn::RebindToSigned<Tag> d;
  return hn::RebindMask(tag, hn::Lt(hn::BitCast(d, bytes), hn::Zero(d)));
}

/// Shifts left by one bit, and fills that with `bit`.
HWY_INLINE Bytes push_bit(Bytes bytes, Mask bit) {
  return hn::Sub(hn::Add(bytes, bytes), hn::VecFromMask(tag, bit));
}

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE Byte* compress_group(const Byte* from, Word kept, Byte* to) {
  for (; kept != 0; kept &= kept - 1) *to++ = from[hwy::Num0BitsBelowLS1Bit_Nonzero64(kept)];
  return to;
}

HWY_INLINE Bytes expand(const Byte* from, Mask /*skipped*/, Word /*filled*/) {
  return hn::LoadU(tag, from);
}

#else

/// For each set of 8 lanes, their indices in order. The last row lets the others load as 16 bytes.
alignas(64) inline constexpr auto kept_lanes = [] {
  std::array<Byte, 257 * 8> table{};
  for (std::size_t set = 0; set < 256; ++set) {
    std::size_t end = set * 8;
    for (Byte lane = 0; lane < 8; ++lane) {
      if ((set >> lane & 1) != 0) table[end++] = lane;
    }
  }
  return table;
}();

/// Copies the kept bytes of a group, and returns their end. `to` may be at or before `from`.
HWY_INLINE Byte* compress_group(const Byte* from, Word kept, Byte* to) {
  const hn::Full128<Byte> whole;
  const hn::Full64<Byte> half;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < group; i += 8, kept >>= 8) {
    const std::size_t set = kept & 0xFF;
    const auto indices = hn::LoadU(whole, kept_lanes.data() + set * 8);
    const auto bytes = hn::TableLookupBytes(hn::LoadU(half, from + i), indices);
    hn::StoreU(hn::LowerHalf(half, bytes), half, to);
    to += hwy::PopCount(set);
  }
  return to;
}

/// Starts each block of 16 lanes at the first byte that it will take.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const Byte* from, Word filled) {
  if constexpr (hn::MaxLanes(D{}) == 16) {
    return hn::LoadU(d, from);
  } else {
    constexpr hn::Half<D> half;
    constexpr std::size_t count = hn::MaxLanes(half);
    const Byte* upper = from + hwy::PopCount(filled & ((Word{1} << count) - 1));
    return hn::Combine(d, load_blocks(half, upper, filled >> count),
                       load_blocks(half, from, filled));
  }
}

/// Spreads consecutive bytes over the lanes that are not `skipped`, whose bits are `filled`. Only
/// the newest processors have an instruction for it, so a prefix sum finds each lane's byte.
HWY_INLINE Bytes expand(const Byte* from, Mask skipped, Word filled) {
  Bytes gaps = hn::VecFromMask(tag, skipped);
  gaps = hn::Add(gaps, hn::ShiftLeftBytes<1>(tag, gaps));
  gaps = hn::Add(gaps, hn::ShiftLeftBytes<2>(tag, gaps));
  gaps = hn::Add(gaps, hn::ShiftLeftBytes<4>(tag, gaps));
  gaps = hn::Add(gaps, hn::ShiftLeftBytes<8>(tag, gaps));
  alignas(16) static constexpr Byte lane[16] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                8, 9, 10, 11, 12, 13, 14, 15};
  return hn::TableLookupBytesOr0(load_blocks(tag, from, filled),
                                 hn::Add(hn::LoadDup128(tag, lane), gaps));
}

#endif

}  // namespace qccl::detail::lossless::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
