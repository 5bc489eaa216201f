#include "elements.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace qccl::perf {
namespace {

template <class Use>
void with_type(DType dtype, Use use) {
  const auto try_each = [&](auto... value) {
    ((dtype == dtype_of<decltype(value)>() ? use(value) : void()), ...);
  };
  try_each(std::int8_t{}, std::uint8_t{}, std::int32_t{}, std::uint32_t{}, std::int64_t{},
           std::uint64_t{}, Float16{}, BFloat16{}, float{}, double{});
}

// The bits of the 16-bit float nearest to `value`, which is not NaN.
std::uint16_t round_to_16_bits(double value, int fraction_bits, int min_exponent) {
  const int exponent = std::clamp(std::ilogb(value), min_exponent, 2 - min_exponent);
  const double significand = std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent));
  // The significand's leading one carries into the exponent field.
  const double bits = std::ldexp(exponent - min_exponent, fraction_bits) + significand;
  const double infinity = 0x8000 - (1 << fraction_bits);
  return static_cast<std::uint16_t>(std::min(bits, infinity) + (std::signbit(value) ? 0x8000 : 0));
}

template <class T>
T narrowed(double value) {
  if constexpr (std::same_as<T, Float16>) {
    return {round_to_16_bits(value, 10, -14)};
  } else if constexpr (std::same_as<T, BFloat16>) {
    return {round_to_16_bits(value, 7, -126)};
  } else if constexpr (std::integral<T>) {
    return static_cast<T>(static_cast<std::int64_t>(value));
  } else {
    return static_cast<T>(value);
  }
}

template <class T>
double widened(T value) {
  if constexpr (std::same_as<T, Float16>) {
    return widen(value);
  } else if constexpr (std::same_as<T, BFloat16>) {
    return std::bit_cast<float>(std::uint32_t{value.bits} << 16);
  } else {
    return static_cast<double>(value);
  }
}

template <class T>
Precision native_precision() {
  using Limits = std::numeric_limits<T>;
  return {Limits::epsilon() / 2, Limits::denorm_min(), Limits::max()};
}

}  // namespace

Precision precision_of(DType dtype) {
  switch (dtype) {
    case DType::float16:
      return {0x1p-11, 0x1p-24, 0x1.ffcp15};
    case DType::bfloat16:
      return {0x1p-8, 0x1p-133, 0x1.fep127};
    case DType::float32:
      return native_precision<float>();
    case DType::float64:
      return native_precision<double>();
    default:
      return {0, 0, std::numeric_limits<double>::max()};
  }
}

double widen(Float16 value) {
  const std::uint32_t sign = (value.bits & 0x8000U) << 16;
  const std::uint32_t magnitude = (value.bits & 0x7fffU) << 13;
  const std::uint32_t not_finite = (value.bits & 0x7c00U) == 0x7c00U ? 0x7f800000U : 0;
  return double{std::bit_cast<float>(sign | magnitude | not_finite)} * 0x1p112;
}

void widen(DType dtype, const std::byte* elements, std::span<double> values) {
  with_type(dtype, [&]<class T>(T element) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&element, elements + i * sizeof(T), sizeof(T));
      values[i] = widened(element);
    }
  });
}

std::vector<std::byte> narrow(DType dtype, std::span<const double> values) {
  std::vector<std::byte> elements(bytes_of(dtype, values.size()));
  with_type(dtype, [&]<class T>(T element) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      element = narrowed<T>(values[i]);
      std::memcpy(&elements[i * sizeof(T)], &element, sizeof(T));
    }
  });
  return elements;
}

void round_to(DType dtype, std::span<double> values) {
  widen(dtype, narrow(dtype, values).data(), values);
}

}  // namespace qccl::perf
