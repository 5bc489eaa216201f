#include "elements.hpp"

#include <cstdint>
#include <cstring>
#include <limits>

#include "bench/common/soft_float.hpp"

namespace qccl::perf {
namespace {

using common::SoftFloat;

// A float type that C++ lacks.
template <DType dtype, class Bits>
struct Soft {
  static constexpr SoftFloat type = SoftFloat::of(dtype);
  Bits bits;
};

template <class T>
constexpr bool is_soft = std::is_class_v<T>;

template <class Use>
void with_type(DType dtype, Use use) {
  const auto try_each = [&](auto... value) {
    ((dtype == dtype_of<decltype(value)>() ? use(value) : void()), ...);
  };
  try_each(std::int8_t{}, std::uint8_t{}, std::int32_t{}, std::uint32_t{}, std::int64_t{},
           std::uint64_t{}, float{}, double{});
  if (dtype == DType::float16) use(Soft<DType::float16, std::uint16_t>{});
  if (dtype == DType::bfloat16) use(Soft<DType::bfloat16, std::uint16_t>{});
  if (dtype == DType::float8_e4m3fn) use(Soft<DType::float8_e4m3fn, std::uint8_t>{});
  if (dtype == DType::float8_e5m2) use(Soft<DType::float8_e5m2, std::uint8_t>{});
}

template <class T>
T narrowed(double value) {
  if constexpr (is_soft<T>) {
    return {static_cast<decltype(T::bits)>(T::type.to_bits(value))};
  } else if constexpr (std::integral<T>) {
    return static_cast<T>(static_cast<std::int64_t>(value));
  } else {
    return static_cast<T>(value);
  }
}

template <class T>
double widened(T value) {
  if constexpr (is_soft<T>) {
    return T::type.from_bits(value.bits);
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

double widen(Float16 value) { return SoftFloat::of(DType::float16).from_bits(value.bits); }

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
