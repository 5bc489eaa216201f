// Loads and stores of each float dtype, a vector at a time and at any alignment.

#if defined(QCCL_CODEC_ELEMENTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QCCL_CODEC_ELEMENTS_INL
#undef QCCL_CODEC_ELEMENTS_INL
#else
#define QCCL_CODEC_ELEMENTS_INL
#endif

#include <array>
#include <type_traits>

#include "codec/lanes-inl.hpp"
#include "codec/stages.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {

/// Highway's software conversion to half does not round to even, so ours replaces it.
inline constexpr bool hardware_half =
    (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 && HWY_TARGET < HWY_EMU128);

template <class Tag>
QCCL_INLINE hn::Vec<Tag> load_vector(Tag tag, const void* from) {
#if HWY_TARGET == HWY_SCALAR
  hn::TFromD<Tag> lane;
  std::memcpy(&lane, from, sizeof lane);
  return hn::Set(tag, lane);
#else
  const hn::Repartition<std::uint8_t, Tag> bytes;
  return hn::BitCast(tag, hn::LoadU(bytes, static_cast<const std::uint8_t*>(from)));
#endif
}

template <class V>
QCCL_INLINE void store_vector(V v, void* to) {
#if HWY_TARGET == HWY_SCALAR
  std::memcpy(to, &v, sizeof v);
#else
  const hn::Repartition<std::uint8_t, hn::DFromV<V>> bytes;
  hn::StoreU(hn::BitCast(bytes, v), bytes, static_cast<std::uint8_t*>(to));
#endif
}

/// Widens integers of 8 or 16 bits.
template <class T>
QCCL_INLINE Int load_narrow(const void* from) {
  return hn::PromoteTo(IntTag{}, load_vector(hn::Rebind<T, IntTag>{}, from));
}

/// Stores the low 8 or 16 bits of each lane.
template <class T>
QCCL_INLINE void store_narrow(Int x, void* to) {
  const hn::Rebind<std::make_unsigned_t<T>, IntTag> narrow;
  store_vector(hn::TruncateTo(narrow, hn::BitCast(UnsignedTag{}, x)), to);
}

/// Widens halves, given as 16-bit lanes.
template <class V>
QCCL_INLINE Float widen_halves(V codes) {
  if constexpr (hardware_half) {
    return hn::PromoteTo(FloatTag{}, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>{}, codes));
  } else {
    return from_half(hn::PromoteTo(IntTag{}, codes));
  }
}

/// Loads a float dtype: fp64 as lanes of double, the others as Float.
template <DType dtype>
QCCL_INLINE auto load(const void* from) {
  if constexpr (dtype == DType::float64) {
    return load_vector(hn::ScalableTag<double>{}, from);
  } else if constexpr (dtype == DType::float32) {
    return load_vector(FloatTag{}, from);
  } else if constexpr (dtype == DType::float16) {
    return widen_halves(load_vector(hn::Rebind<std::uint16_t, FloatTag>{}, from));
  } else if constexpr (dtype == DType::bfloat16) {
    return from_bfloat(load_narrow<std::uint16_t>(from));
  } else if constexpr (dtype == DType::float8_e5m2) {
    return from_e5m2(load_narrow<std::uint8_t>(from));
  } else {
    static_assert(dtype == DType::float8_e4m3fn);
    return from_e4m3(load_narrow<std::uint8_t>(from));
  }
}

/// Rounds to a float dtype, without saturating, and stores. A NaN must be canonical.
template <DType dtype, class V>
QCCL_INLINE void store(V x, void* to) {
  if constexpr (dtype == DType::float64 || dtype == DType::float32) {
    store_vector(x, to);
  } else if constexpr (dtype == DType::float16 && hardware_half) {
    store_vector(hn::DemoteTo(hn::Rebind<hwy::float16_t, FloatTag>{}, x), to);
  } else if constexpr (dtype == DType::float16) {
    store_narrow<std::uint16_t>(to_half(x), to);
  } else if constexpr (dtype == DType::bfloat16) {
    store_narrow<std::uint16_t>(shift_right<16>(round_to_bfloat(x)), to);
  } else {
    store_narrow<std::uint8_t>(dtype == DType::float8_e5m2 ? to_e5m2(x) : to_e4m3(x), to);
  }
}

/// Four vectors of consecutive values: as many as fill one vector with 8-bit codes.
using Quad = std::array<Float, 4>;
inline constexpr std::size_t quad_size = 4 * lanes;

/// Loads the quad that starts at element `first`.
template <DType dtype>
QCCL_INLINE Quad load_quad(const std::byte* from, std::size_t first) {
  Quad x;
  for (std::size_t k = 0; k < 4; ++k) x[k] = load<dtype>(from + bytes_of(dtype, first + k * lanes));
  return x;
}

template <DType dtype>
QCCL_INLINE void store_quad(const Quad& x, std::byte* to, std::size_t first) {
  to += bytes_of(dtype, first);
#if HWY_TARGET != HWY_SCALAR
  if constexpr (dtype == DType::bfloat16) {
    const hn::Repartition<std::uint16_t, FloatTag> halves;
    for (std::size_t k = 0; k < 4; k += 2) {
      const auto low = hn::BitCast(halves, round_to_bfloat(x[k]));
      const auto high = hn::BitCast(halves, round_to_bfloat(x[k + 1]));
      store_vector(hn::ConcatOdd(halves, high, low), to + bytes_of(dtype, k * lanes));
    }
    return;
  }
#endif
  for (std::size_t k = 0; k < 4; ++k) store<dtype>(x[k], to + bytes_of(dtype, k * lanes));
}

QCCL_INLINE void prefetch_quad(Lookahead array, std::size_t first) {
  for (std::size_t i = 0; i < quad_size; i += cache_line / sizeof(float)) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(array.address + (first + i) * array.element));
  }
}

/// Stores `addend` plus `x`, in fp32.
QCCL_INLINE void add_quad(const Quad& x, const std::byte* addend, std::byte* to,
                          std::size_t first) {
  Quad sum = load_quad<DType::float32>(addend, first);
  for (std::size_t k = 0; k < 4; ++k) sum[k] += x[k];
  store_quad<DType::float32>(sum, to, first);
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
