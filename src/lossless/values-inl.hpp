// The kernels that turn values into planes of few, common bytes, and back.

#if defined(QCCL_LOSSLESS_VALUES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QCCL_LOSSLESS_VALUES_INL
#undef QCCL_LOSSLESS_VALUES_INL
#else
#define QCCL_LOSSLESS_VALUES_INL
#endif

#include <algorithm>
#include <bit>

#include "lossless/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::lossless::HWY_NAMESPACE {

/// Gives vector j every `width`th byte from byte j on.
template <std::size_t width>
HWY_INLINE void deinterleave(const Byte* from, Bytes* v) {
  if constexpr (width == 1) {
    v[0] = hn::LoadU(tag, from);
  } else if constexpr (width == 2) {
    hn::LoadInterleaved2(tag, from, v[0], v[1]);
  } else if constexpr (width == 4) {
    hn::LoadInterleaved4(tag, from, v[0], v[1], v[2], v[3]);
  } else {
    HWY_ALIGN Byte pairs[4][2 * lanes];
    for (std::size_t half = 0; half < 2; ++half) {
      deinterleave<4>(from + half * 4 * lanes, v);
      for (std::size_t j = 0; j < 4; ++j) hn::Store(v[j], tag, pairs[j] + half * lanes);
    }
    for (std::size_t j = 0; j < 4; ++j) hn::LoadInterleaved2(tag, pairs[j], v[j], v[j + 4]);
  }
}

template <std::size_t width>
HWY_INLINE void interleave(const Bytes* v, Byte* to) {
  if constexpr (width == 1) {
    hn::StoreU(v[0], tag, to);
  } else if constexpr (width == 2) {
    hn::StoreInterleaved2(v[0], v[1], tag, to);
  } else if constexpr (width == 4) {
    hn::StoreInterleaved4(v[0], v[1], v[2], v[3], tag, to);
  } else {
    HWY_ALIGN Byte pairs[4][2 * lanes];
    for (std::size_t j = 0; j < 4; ++j) hn::StoreInterleaved2(v[j], v[j + 4], tag, pairs[j]);
    for (std::size_t half = 0; half < 2; ++half) {
      Bytes quarters[4];
      for (std::size_t j = 0; j < 4; ++j) quarters[j] = hn::Load(tag, pairs[j] + half * lanes);
      interleave<4>(quarters, to + half * 4 * lanes);
    }
  }
}

template <std::size_t width>
void split_with(const Byte* from, std::size_t count, bool floats, Byte* const* planes) {
  std::array<Byte*, width> to;
  std::copy_n(planes, width, to.begin());
  for (std::size_t i = 0; i < count; i += lanes) {
    Bytes v[width];
    deinterleave<width>(from + i * width, v);
    if (floats) {
      const Bytes high = v[width - 1];
      const Bytes low = v[width == 1 ? 0 : width - 2];
      v[width - 1] = push_bit(high, top_bit(low));
      if constexpr (width > 1) v[width - 2] = push_bit(low, top_bit(high));
    }
#pragma GCC unroll 8
    for (std::size_t j = 0; j < width; ++j) hn::StoreU(v[j], tag, to[j] + i);
  }
}

template <std::size_t width>
void join_with(const Byte* const* planes, std::size_t count, bool floats, Byte* to) {
  std::array<const Byte*, width> from;
  std::copy_n(planes, width, from.begin());
  for (std::size_t i = 0; i < count; i += lanes) {
    Bytes v[width];
#pragma GCC unroll 8
    for (std::size_t j = 0; j < width; ++j) v[j] = hn::LoadU(tag, from[j] + i);
    if (floats) {
      const Bytes high = v[width - 1];
      const Bytes low = v[width == 1 ? 0 : width - 2];
      v[width - 1] = hn::Or(hn::ShiftRight<1>(high), hn::ShiftLeft<7>(low));
      if constexpr (width > 1)
        v[width - 2] = hn::Or(hn::ShiftRight<1>(low), hn::ShiftLeft<7>(high));
    }
    interleave<width>(v, to + i * width);
  }
}

inline void split(const Byte* from, std::size_t count, Values values, Byte* const* planes) {
  constexpr std::array by_width{split_with<1>, split_with<2>, split_with<4>, split_with<8>};
  by_width[std::countr_zero(values.width)](from, count, values.floats, planes);
}

inline void join(const Byte* const* planes, std::size_t count, Values values, Byte* to) {
  constexpr std::array by_width{join_with<1>, join_with<2>, join_with<4>, join_with<8>};
  by_width[std::countr_zero(values.width)](planes, count, values.floats, to);
}

inline void center(Byte* plane, std::size_t count, Byte* means) {
  using Sums = decltype(hn::SumsOf8(Bytes{}));
  const hn::DFromV<Sums> wide;
  for (Byte* at = plane; at < plane + count; at += group) {
    Sums sums = hn::Zero(wide);
    Word zeros = 0;
    for (std::size_t i = 0; i < group; i += lanes) {
      const Bytes bytes = hn::LoadU(tag, at + i);
      sums = hn::Add(sums, hn::SumsOf8(bytes));
      zeros |= bits_of(tag, hn::Eq(bytes, hn::Zero(tag))) << i;
    }
    const auto sum = static_cast<unsigned>(hn::GetLane(hn::SumOfLanes(wide, sums)));
    const auto rounded_mean = [sum](unsigned terms) { return (sum + terms / 2) / terms; };
    const auto mean = static_cast<Byte>(
        zeros == 0 ? rounded_mean(group) : rounded_mean(hwy::PopCount(~zeros) + (sum == 0)));
    *means++ = mean;
    for (std::size_t i = 0; i < group; i += lanes) {
      hn::StoreU(hn::Sub(hn::LoadU(tag, at + i), hn::Set(tag, mean)), tag, at + i);
    }
  }
}

inline void offset(const Byte* from, std::size_t count, const Byte* offsets, std::size_t block,
                   Byte mask, Byte* to) {
  const hn::CappedTag<Byte, 32> d;
  for (std::size_t i = 0; i < count;) {
    const auto term = hn::Set(d, *offsets++);
    for (const std::size_t end = i + block; i < end; i += hn::Lanes(d)) {
      hn::StoreU(hn::And(hn::Add(hn::LoadU(d, from + i), term), hn::Set(d, mask)), d, to + i);
    }
  }
}

template <std::size_t bits>
void unpack_with(const Byte* fields, std::size_t shift, Byte* plane, std::size_t count) {
  constexpr std::size_t ways = 8 / bits;
  for (Byte* to = plane; to < plane + count; to += ways * lanes, fields += lanes) {
    Bytes v[ways];
    if (shift > 0) deinterleave<ways>(to, v);
    const Bytes packed = hn::LoadU(tag, fields);
#pragma GCC unroll 8
    for (std::size_t j = 0; j < ways; ++j) {
      const Bytes field = hn::And(hn::ShiftRightSame(packed, static_cast<int>(j * bits)),
                                  hn::Set(tag, (1 << bits) - 1));
      v[j] = shift > 0 ? hn::Or(v[j], hn::ShiftLeftSame(field, static_cast<int>(shift))) : field;
    }
    interleave<ways>(v, to);
  }
}

template <std::size_t bits>
void pack_with(const Byte* plane, std::size_t count, std::size_t shift, Byte* fields) {
  constexpr std::size_t ways = 8 / bits;
  for (const Byte* from = plane; from < plane + count; from += ways * lanes, fields += lanes) {
    Bytes v[ways];
    deinterleave<ways>(from, v);
    Bytes packed = hn::Zero(tag);
#pragma GCC unroll 8
    for (std::size_t j = 0; j < ways; ++j) {
      const Bytes field =
          hn::And(hn::ShiftRightSame(v[j], static_cast<int>(shift)), hn::Set(tag, (1 << bits) - 1));
      packed = hn::Or(packed, hn::ShiftLeftSame(field, static_cast<int>(j * bits)));
    }
    hn::StoreU(packed, tag, fields);
  }
}

inline void unpack(const Byte* fields, std::size_t bits, std::size_t shift, Byte* plane,
                   std::size_t count) {
  constexpr std::array by_bits{unpack_with<1>, unpack_with<2>, unpack_with<4>, unpack_with<8>};
  by_bits[std::countr_zero(bits)](fields, shift, plane, count);
}

inline void pack(const Byte* plane, std::size_t count, std::size_t bits, std::size_t shift,
                 Byte* fields) {
  constexpr std::array by_bits{pack_with<1>, pack_with<2>, pack_with<4>, pack_with<8>};
  by_bits[std::countr_zero(bits)](plane, count, shift, fields);
}

using FloatTag = hn::CappedTag<float, group>;

HWY_INLINE hn::Vec<FloatTag> load_floats(const Byte* from) {
  hn::Vec<FloatTag> floats;
  std::memcpy(&floats.raw, from, sizeof floats);
  return floats;
}

HWY_INLINE void store_floats(hn::Vec<FloatTag> floats, Byte* to) {
  std::memcpy(to, &floats, sizeof floats);
}

/// If x is a rounded quotient, then x times the divisor is within an ulp of the dividend, and gives
/// x again. A dividend with low bits of zero is found by rounding that product.
inline bool multiply(const Byte* from, std::size_t count, float divisor, Byte* to) {
  const FloatTag d;
  const hn::RebindToUnsigned<FloatTag> u;
  const auto factor = hn::Set(d, divisor);
  auto found = hn::FirstN(d, hn::Lanes(d));
  for (std::size_t i = 0; i < count * sizeof(float); i += sizeof factor) {
    const auto x = load_floats(from + i);
    const auto product = hn::Mul(x, factor);
    const auto rounded =
        hn::BitCast(d, hn::AndNot(hn::Set(u, 3), hn::Add(hn::BitCast(u, product), hn::Set(u, 2))));
    // Equal floats have equal bits here, since both operations keep the sign of zero.
    const auto rounded_serves = hn::Eq(hn::Div(rounded, factor), x);
    found = hn::And(found, hn::Or(rounded_serves, hn::Eq(hn::Div(product, factor), x)));
    store_floats(hn::IfThenElse(rounded_serves, rounded, product), to + i);
  }
  return hn::AllTrue(d, found);
}

inline bool divide(Byte* floats, std::size_t count, float divisor) {
  const FloatTag d;
  const auto factor = hn::Set(d, divisor);
  auto numbers = hn::FirstN(d, hn::Lanes(d));
  for (std::size_t i = 0; i < count * sizeof(float); i += sizeof factor) {
    const auto quotient = hn::Div(load_floats(floats + i), factor);
    numbers = hn::And(numbers, hn::Eq(quotient, quotient));
    store_floats(quotient, floats + i);
  }
  return hn::AllTrue(d, numbers);
}

}  // namespace qccl::detail::lossless::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
