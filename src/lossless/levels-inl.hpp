// The kernels that turn a plane into the words of its levels, and back.

#if defined(QCCL_LOSSLESS_LEVELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QCCL_LOSSLESS_LEVELS_INL
#undef QCCL_LOSSLESS_LEVELS_INL
#else
#define QCCL_LOSSLESS_LEVELS_INL
#endif

#include "lossless/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::lossless::HWY_NAMESPACE {

/// The bytes of a group whose code is 0.
HWY_INLINE Word escapes_in(const Byte* codes, std::size_t bits) {
  Word coded = 0;
  for (std::size_t bit = 0; bit < bits; ++bit) coded |= load_word(codes + bit * sizeof(Word));
  return ~coded;
}

template <std::size_t bits>
std::size_t count_escapes_with(const Byte* codes, std::size_t count) {
  std::size_t escapes = 0;
  for (std::size_t i = 0; i < count; i += group, codes += bits * sizeof(Word)) {
    escapes += hwy::PopCount(escapes_in(codes, bits));
  }
  return escapes;
}

inline std::size_t count_escapes(const Byte* codes, std::size_t count, std::size_t bits) {
  constexpr std::array by_bits{count_escapes_with<1>, count_escapes_with<2>, count_escapes_with<3>};
  return by_bits[bits - 1](codes, count);
}

template <std::size_t bits>
std::size_t select_with(Byte* plane, std::size_t count, const Level& level, Byte* codes) {
  constexpr std::size_t size = 1 << bits;
  Bytes symbols[size];
  for (std::size_t code = 1; code < size; ++code) {
    symbols[code] = hn::Set(tag, level.symbols[code - 1]);
  }
  Byte* kept = plane;
  for (const Byte* from = plane; from < plane + count; from += group) {
    Word words[bits] = {};
#pragma GCC unroll 4
    for (std::size_t i = 0; i < group; i += lanes) {
      const Bytes bytes = hn::LoadU(tag, from + i);
#pragma GCC unroll 3
      for (std::size_t bit = 0; bit < bits; ++bit) {
        Mask set = hn::Eq(bytes, symbols[size - 1]);
#pragma GCC unroll 8
        for (std::size_t code = 1; code < size - 1; ++code) {
          if ((code >> bit & 1) != 0) set = hn::Or(set, hn::Eq(bytes, symbols[code]));
        }
        words[bit] |= bits_of(tag, set) << i;
      }
    }
    Word coded = 0;
    for (const Word word : words) {
      store_word(word, codes);
      codes += sizeof word;
      coded |= word;
    }
    // Only a level of one bit has long runs with no escape, which make the branch predictable.
    if (bits > 1 || ~coded != 0) kept = compress_group(from, ~coded, kept);
  }
  return static_cast<std::size_t>(kept - plane);
}

inline std::size_t select(Byte* plane, std::size_t count, const Level& level, Byte* codes) {
  std::memset(plane + count, level.symbols[0], group);  // The last group's padding must not escape.
  constexpr std::array by_bits{select_with<1>, select_with<2>, select_with<3>};
  return by_bits[level.bits - 1](plane, count, level, codes);
}

/// Each lane's choice of the vector that its bits number.
template <std::size_t bits>
HWY_INLINE Bytes choose(const Mask* masks, const Bytes* choices) {
  if constexpr (bits == 0) {
    return *choices;
  } else {
    return hn::IfThenElse(masks[bits - 1], choose<bits - 1>(masks, choices + (1 << (bits - 1))),
                          choose<bits - 1>(masks, choices));
  }
}

/// It works in place: the bytes yet to be read are always beyond those that have been written.
template <std::size_t bits>
void merge_with(const Byte* codes, const Level& level, std::size_t escapes, Byte* plane,
                std::size_t count) {
  Bytes choices[1 << bits];
  for (std::size_t code = 1; code < std::size(choices); ++code) {
    choices[code] = hn::Set(tag, level.symbols[code - 1]);
  }
  const Byte* next = plane + (count - escapes);
  for (Byte* to = plane; to < plane + count; to += group, codes += bits * sizeof(Word)) {
    const Word escaped = escapes_in(codes, bits);
    if (bits == 1 && escaped == 0) {
      for (std::size_t i = 0; i < group; i += lanes) hn::StoreU(choices[1], tag, to + i);
      continue;
    }
#pragma GCC unroll 4
    for (std::size_t i = 0; i < group; i += lanes) {
      Mask masks[bits];
      Mask coded = masks[0] = mask_at(codes, i);
#pragma GCC unroll 2
      for (std::size_t bit = 1; bit < bits; ++bit) {
        coded = hn::Or(coded, masks[bit] = mask_at(codes + bit * sizeof(Word), i));
      }
      const Word filled = escaped >> i & ~Word{0} >> (group - lanes);
      choices[0] = expand(next, coded, filled);
      next += hwy::PopCount(filled);
      hn::StoreU(choose<bits>(masks, choices), tag, to + i);
    }
  }
}

inline void merge(const Byte* codes, const Level& level, std::size_t escapes, Byte* plane,
                  std::size_t count) {
  constexpr std::array by_bits{merge_with<1>, merge_with<2>, merge_with<3>};
  by_bits[level.bits - 1](codes, level, escapes, plane, count);
}

// The words of shifted bits come in the order of their bits, the highest first.

inline void shift_out(Byte* plane, std::size_t count, std::size_t bits, Byte* words) {
  std::memset(plane + count, 0, group);
  for (Byte* at = plane; at < plane + count; at += group) {
    Bytes low[group / lanes];
    for (std::size_t i = 0; i < group; i += lanes) {
      const Bytes bytes = hn::LoadU(tag, at + i);
      low[i / lanes] = hn::ShiftLeftSame(bytes, static_cast<int>(8 - bits));
      hn::StoreU(hn::ShiftRightSame(bytes, static_cast<int>(bits)), tag, at + i);
    }
    for (std::size_t bit = 0; bit < bits; ++bit, words += sizeof(Word)) {
      Word word = 0;
      for (std::size_t i = 0; i < group; i += lanes) {
        Bytes& bytes = low[i / lanes];
        word |= bits_of(tag, top_bit(bytes)) << i;
        bytes = hn::Add(bytes, bytes);
      }
      store_word(word, words);
    }
  }
}

inline void shift_in(const Byte* words, std::size_t bits, Byte* plane, std::size_t count) {
  for (Byte* at = plane; at < plane + count; at += group) {
    Bytes bytes[group / lanes];
    for (std::size_t i = 0; i < group; i += lanes) bytes[i / lanes] = hn::LoadU(tag, at + i);
    for (std::size_t bit = 0; bit < bits; ++bit, words += sizeof(Word)) {
      for (std::size_t i = 0; i < group; i += lanes) {
        bytes[i / lanes] = push_bit(bytes[i / lanes], mask_at(words, i));
      }
    }
    for (std::size_t i = 0; i < group; i += lanes) hn::StoreU(bytes[i / lanes], tag, at + i);
  }
}

}  // namespace qccl::detail::lossless::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
