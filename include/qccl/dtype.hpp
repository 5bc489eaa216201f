#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace qccl {

/// Element types. Packed buffers store these numbers, so they never change.
enum class DType : std::uint8_t {
  byte = 0,  ///< Raw bytes: moved, never reduced.
  boolean = 1,
  int8 = 2,
  uint8 = 3,
  int16 = 4,
  uint16 = 5,
  int32 = 6,
  uint32 = 7,
  int64 = 8,
  uint64 = 9,
  float16 = 10,
  bfloat16 = 11,
  float32 = 12,
  float64 = 13,
  float8_e4m3fn = 14,
  float8_e5m2 = 15,
  int4 = 16,            ///< Codes of a QuantizedView: two a byte, low nibble first.
  uint4 = 17,           ///< As int4.
  float4_e2m1fn = 18,   ///< As int4: 0, 0.5, 1, 1.5, 2, 3, 4 or 6, and a sign.
  float8_e8m0fnu = 19,  ///< A scale of 2^(bits - 127), or NaN for 255: moved, never reduced.
};

/// The bits of an IEEE half, for tensors of that type.
struct Float16 {
  std::uint16_t bits;
};

/// The bits of a bfloat16, for tensors of that type.
struct BFloat16 {
  std::uint16_t bits;
};

/// NumPy's name for the type, such as "int32", or "unknown".
std::string_view to_string(DType dtype);

/// Bits an element, or 0 if `dtype` is none of the enumerators.
constexpr std::size_t bits_of(DType dtype) {
  switch (dtype) {
    case DType::int4:
    case DType::uint4:
    case DType::float4_e2m1fn:
      return 4;
    case DType::byte:
    case DType::boolean:
    case DType::int8:
    case DType::uint8:
    case DType::float8_e4m3fn:
    case DType::float8_e5m2:
    case DType::float8_e8m0fnu:
      return 8;
    case DType::int16:
    case DType::uint16:
    case DType::float16:
    case DType::bfloat16:
      return 16;
    case DType::int32:
    case DType::uint32:
    case DType::float32:
      return 32;
    case DType::int64:
    case DType::uint64:
    case DType::float64:
      return 64;
  }
  return 0;
}

/// Bytes that `count` contiguous elements take.
constexpr std::size_t bytes_of(DType dtype, std::size_t count = 1) {
  return bits_of(dtype) == 4 ? count / 2 + count % 2 : count * (bits_of(dtype) / 8);
}

/// Whether a format can compress this type.
constexpr bool is_compressible(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float16 || dtype == DType::bfloat16;
}

namespace detail {
template <class T, class... Options>
concept OneOf = (std::same_as<std::remove_const_t<T>, Options> || ...);
}

/// A C++ type that has a DType.
template <class T>
concept Element = (std::integral<T> && sizeof(T) <= 8) ||
                  detail::OneOf<T, float, double, Float16, BFloat16, std::byte>;

/// The DType of a C++ type.
template <Element T>
constexpr DType dtype_of() {
  if constexpr (detail::OneOf<T, std::byte>) return DType::byte;
  if constexpr (detail::OneOf<T, bool>) return DType::boolean;
  if constexpr (detail::OneOf<T, Float16>) return DType::float16;
  if constexpr (detail::OneOf<T, BFloat16>) return DType::bfloat16;
  if constexpr (detail::OneOf<T, float>) return DType::float32;
  if constexpr (detail::OneOf<T, double>) return DType::float64;
  // The integer types are numbered by width, signed before unsigned.
  return static_cast<DType>(static_cast<int>(DType::int8) + 2 * std::countr_zero(sizeof(T)) +
                            (std::is_unsigned_v<T> ? 1 : 0));
}

}  // namespace qccl
