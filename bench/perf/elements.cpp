#include "elements.hpp"

#include <cstdint>
#include <cstring>
#include <limits>

#include "bench/common/soft_float.hpp"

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

using common::SoftFloat;

template <class T>
constexpr bool is_soft = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

template <class T>
T narrowed(double value) {
  if constexpr (is_soft<T>) {
    return {static_cast<std::uint16_t>(SoftFloat::of(dtype_of<T>()).to_bits(value))};
  } else if constexpr (std::integral<T>) {
    return static_cast<T>(static_cast<std::int64_t>(value));
  } else {
    return static_cast<T>(value);
  }
}

template <class T>
double widened(T value) {
  if constexpr (is_soft<T>) {
    return SoftFloat::of(dtype_of<T>()).from_bits(value.bits);
  } else {
    return static_cast<double>(value);
  }
}

}  // namespace

Precision precision_of(DType dtype) {
  if (const auto type = SoftFloat::find(dtype)) {
    return {type->roundoff(), type->tiniest(), type->largest()};
  }
  return {0, 0, std::numeric_limits<double>::max()};
}

double widen(Float16 value) { return widened(value); }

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
