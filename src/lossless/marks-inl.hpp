// The kernels of weight deltas, which work on marks: a bit for each value that has changed.

#if defined(QCCL_LOSSLESS_MARKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QCCL_LOSSLESS_MARKS_INL
#undef QCCL_LOSSLESS_MARKS_INL
#else
#define QCCL_LOSSLESS_MARKS_INL
#endif

#include <bit>
#include <utility>

#include "lossless/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::lossless::HWY_NAMESPACE {

template <std::size_t width>
void compare_with(const Byte* a, const Byte* b, std::size_t count, Byte* words) {
  const hn::CappedTag<hwy::UnsignedFromSize<width>, group> d;
  for (std::size_t first = 0; first < count; first += group, words += sizeof(Word)) {
    Word same = 0;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < group; i += hn::MaxLanes(d)) {
      hn::Vec<decltype(d)> x, y;
      std::memcpy(&x.raw, a + (first + i) * width, sizeof x);
      std::memcpy(&y.raw, b + (first + i) * width, sizeof y);
      same |= bits_of(d, hn::Eq(x, y)) << i;
    }
    store_word(~same, words);
  }
}

inline void compare(const Byte* a, const Byte* b, std::size_t count, std::size_t width,
                    Byte* words) {
  constexpr std::array by_width{compare_with<1>, compare_with<2>, compare_with<4>, compare_with<8>};
  by_width[std::countr_zero(width)](a, b, count, words);
}

inline std::size_t locate(const Byte* words, std::size_t count, std::uint16_t* positions) {
  std::uint16_t* end = positions;
  for (std::size_t first = 0; first < count; first += group) {
    Word word = load_word(words + first / 8);
    std::uint16_t* next = std::exchange(end, end + hwy::PopCount(word));
    // Four at a time, needed or not, since a branch for each would be mispredicted.
    do {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i, word &= word - 1) {
        *next++ = static_cast<std::uint16_t>(
            first + hwy::Num0BitsBelowLS1Bit_Nonzero64(word | Word{1} << 63));
      }
    } while (word != 0);
  }
  return static_cast<std::size_t>(end - positions);
}

/// The keys of a group that are in the range.
HWY_INLINE Word members_of(const Byte* keys, KeyRange range) {
  const Bytes span = hn::Set(tag, static_cast<Byte>(range.highest - range.lowest));
  Word members = 0;
  for (std::size_t i = 0; i < group; i += lanes) {
    const Bytes above = hn::Sub(hn::LoadU(tag, keys + i), hn::Set(tag, range.lowest));
    members |= bits_of(tag, hn::Eq(hn::Min(above, span), above)) << i;
  }
  return members;
}

inline std::size_t rank_marks(const Byte* keys, std::size_t count, KeyRange range,
                              const Byte* marks, std::uint32_t* ranks) {
  std::size_t size = 0, passed = 0;
  for (std::size_t first = 0; first < count; first += group) {
    const Word members = members_of(keys + first, range);
    for (Word left = members & load_word(marks + first / 8); left != 0; left &= left - 1) {
      ranks[size++] =
          static_cast<std::uint32_t>(passed + hwy::PopCount(members & ~left & (left - 1)));
    }
    passed += hwy::PopCount(members);
  }
  return size;
}

inline bool mark_ranks(const Byte* keys, std::size_t count, KeyRange range,
                       std::span<const std::uint32_t> ranks, Byte* marks) {
  auto next = ranks.begin();
  std::size_t passed = 0;
  for (std::size_t first = 0; first < count && next != ranks.end(); first += group) {
    Word members = members_of(keys + first, range);
    const std::size_t end = passed + hwy::PopCount(members);
    for (; next != ranks.end() && *next < end; ++next) {
      for (; passed < *next; ++passed) members &= members - 1;
      store_word(load_word(marks + first / 8) | (members & ~(members - 1)), marks + first / 8);
    }
    passed = end;
  }
  return next == ranks.end();
}

}  // namespace qccl::detail::lossless::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
