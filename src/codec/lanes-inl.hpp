// The lane operations of format/scalar.hpp on Highway's vectors, and the arithmetic built on them.

#if defined(QCCL_CODEC_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QCCL_CODEC_LANES_INL
#undef QCCL_CODEC_LANES_INL
#else
#define QCCL_CODEC_LANES_INL
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "format/constants.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<FloatTag>;
using UnsignedTag = hn::RebindToUnsigned<FloatTag>;
using Float = hn::Vec<FloatTag>;
using Int = hn::Vec<IntTag>;

inline constexpr std::size_t lanes = hn::MaxLanes(FloatTag{});

QCCL_INLINE Float splat(float value) { return hn::Set(FloatTag{}, value); }
QCCL_INLINE Int splat(std::int32_t value) { return hn::Set(IntTag{}, value); }
QCCL_INLINE Int bits(Float x) { return hn::BitCast(IntTag{}, x); }
QCCL_INLINE Float from_bits(Int x) { return hn::BitCast(FloatTag{}, x); }
QCCL_INLINE Float to_float(Int x) { return hn::ConvertTo(FloatTag{}, x); }
QCCL_INLINE Int min(Int a, Int b) { return hn::Min(a, b); }
QCCL_INLINE Int max(Int a, Int b) { return hn::Max(a, b); }
QCCL_INLINE Float add_exact_product(Float a, Float b, Float c) { return hn::MulAdd(a, b, c); }
QCCL_INLINE std::int32_t max_of_lanes(Int x) { return hn::GetLane(hn::MaxOfLanes(IntTag{}, x)); }
QCCL_INLINE bool all(hn::Mask<FloatTag> mask) { return hn::AllTrue(FloatTag{}, mask); }
QCCL_INLINE bool all(hn::Mask<hn::ScalableTag<double>> mask) {
  return hn::AllTrue(hn::ScalableTag<double>{}, mask);
}

/// Gives lane i the maximum of vector i's lanes. Each level halves the number of vectors, so this
/// costs a few operations a vector where reducing them one by one costs a few for each level.
template <std::size_t count = lanes>
QCCL_INLINE Int transposed_max(const Int* vectors) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (count > 1) {
    const Int low = transposed_max<count / 2>(vectors);
    const Int high = transposed_max<count / 2>(vectors + count / 2);
#if HWY_TARGET == HWY_AVX2
    // Shuffles across the vector's halves are slow, and only the last level needs one.
    if constexpr (count == lanes) {
      return max(hn::ConcatLowerLower(IntTag{}, high, low),
                 hn::ConcatUpperUpper(IntTag{}, high, low));
    }
    const __m256 a = from_bits(low).raw, b = from_bits(high).raw;
    return max(bits(Float{_mm256_shuffle_ps(a, b, 0x88)}),
               bits(Float{_mm256_shuffle_ps(a, b, 0xDD)}));
#else
    return max(hn::ConcatEven(IntTag{}, high, low), hn::ConcatOdd(IntTag{}, high, low));
#endif
  }
#endif
  return *vectors;
}

template <int count>
QCCL_INLINE Int shift_left(Int x) {
  return hn::ShiftLeft<count>(x);
}

/// Shifts zeros in.
template <int count>
QCCL_INLINE Int shift_right(Int x) {
  return hn::BitCast(IntTag{}, hn::ShiftRight<count>(hn::BitCast(UnsignedTag{}, x)));
}

template <class Mask, class V>
QCCL_INLINE V select(Mask mask, V yes, V no) {
  return hn::IfThenElse(hn::RebindMask(hn::DFromV<V>{}, mask), yes, no);
}

// The rest take lanes of float or double.

template <class V>
QCCL_INLINE V splat_like(V /*model*/, double value) {
  return hn::Set(hn::DFromV<V>{}, static_cast<hn::TFromV<V>>(value));
}

template <class V>
QCCL_INLINE V magnitude(V x) {
  return hn::AndNot(hn::SignBit(hn::DFromV<V>{}), x);
}

template <class V>
QCCL_INLINE V negate(V x) {
  return hn::Neg(x);
}

template <class V>
QCCL_INLINE V copy_sign(V x, V sign) {
  return hn::CopySign(x, sign);
}

template <class V>
QCCL_INLINE V or_bits(V a, V b) {
  return hn::Or(a, b);
}

template <class V>
QCCL_INLINE auto is_nan(V x) {
  return hn::IsNaN(x);
}

template <class V>
QCCL_INLINE auto is_finite(V x) {
  return hn::IsFinite(x);
}

#include "format/floats-inl.hpp"
// These build on the above.
#include "format/blocks-inl.hpp"
#include "format/reduction-inl.hpp"

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
