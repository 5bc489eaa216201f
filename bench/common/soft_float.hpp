#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "qccl/dtype.hpp"

// Conversions between float64 and the bits of each float dtype, for the benchmarks and the tests.
// They share no code with the library's, so that a check of its results is independent.
namespace qccl::common {

/// A binary floating-point type, known by the widths of its fields.
class SoftFloat {
 public:
  /// Nothing if the dtype is not a float.
  static constexpr std::optional<SoftFloat> find(DType dtype) {
    if (dtype == DType::float4_e2m1fn) return SoftFloat(2, 1);
    if (dtype == DType::float8_e8m0fnu) return SoftFloat(8, 0);
    if (dtype == DType::float8_e4m3fn) return SoftFloat(4, 3);
    if (dtype == DType::float8_e5m2) return SoftFloat(5, 2);
    if (dtype == DType::float16) return SoftFloat(5, 10);
    if (dtype == DType::bfloat16) return SoftFloat(8, 7);
    if (dtype == DType::float32) return SoftFloat(8, 23);
    if (dtype == DType::float64) return SoftFloat(11, 52);
    return std::nullopt;
  }

  /// Throws if the dtype is not a float.
  static constexpr SoftFloat of(DType dtype) {
    return find(dtype).value();  // NOLINT(bugprone-unchecked-optional-access)
  }

  /// Rounds to nearest, ties to even. Every NaN becomes the positive, quiet one. So does an
  /// overflow in E4M3, which has no infinity. E2M1 has no NaN either, and saturates. E8M0 rounds a
  /// magnitude down.
  std::uint64_t to_bits(double value) const {
    if (std::isnan(value)) return nan_bits();
    if (mantissa_ == 0) return std::clamp(std::ilogb(value), -bias(), bias()) + bias();
    const int dropped = 52 - mantissa_;
    if (dropped == 0) return std::bit_cast<std::uint64_t>(value);
    auto bits = std::bit_cast<std::uint64_t>(std::fabs(value));
    if (static_cast<int>(bits >> 52) - 1023 < 1 - bias()) {
      bits = std::llrint(std::ldexp(std::fabs(value), bias() - 1 + mantissa_));
    } else {
      bits += (std::uint64_t{1} << (dropped - 1)) - 1 + (bits >> dropped & 1);
      bits = (bits >> dropped) - (static_cast<std::uint64_t>(1023 - bias()) << mantissa_);
    }
    bits = std::min(bits, first_non_finite() - (has_nan() ? 0 : 1));
    return std::signbit(value) && bits != nan_bits() ? bits | sign() : bits;
  }

  double from_bits(std::uint64_t bits) const {
    const std::uint64_t size = bits & (sign() - 1);
    if (size > first_non_finite() || size == nan_bits()) {
      return std::numeric_limits<double>::quiet_NaN();
    }
    double value = std::numeric_limits<double>::infinity();
    if (mantissa_ == 0) return std::ldexp(1, static_cast<int>(size) - bias());
    if (size < unit()) {
      value = std::ldexp(static_cast<double>(size), 1 - bias() - mantissa_);
    } else if (size < first_non_finite()) {
      value = std::bit_cast<double>((size << (52 - mantissa_)) +
                                    (static_cast<std::uint64_t>(1023 - bias()) << 52));
    }
    return (bits & sign()) != 0 ? -value : value;
  }

  /// The largest finite value.
  double largest() const { return from_bits(first_non_finite() - 1); }
  /// The smallest positive value.
  double tiniest() const { return from_bits(1); }
  /// The most that rounding changes a normal value, over that value.
  double roundoff() const { return std::ldexp(0.5, -mantissa_); }

 private:
  constexpr SoftFloat(int exponent, int mantissa) : exponent_(exponent), mantissa_(mantissa) {}

  bool has_infinity() const { return exponent_ > 4 && mantissa_ > 0; }
  bool has_nan() const { return exponent_ > 2; }
  int bias() const { return (1 << (exponent_ - 1)) - 1; }
  /// The lowest bit of the exponent.
  std::uint64_t unit() const { return std::uint64_t{1} << mantissa_; }
  std::uint64_t sign() const { return unit() << exponent_; }
  std::uint64_t first_non_finite() const {
    return sign() - (has_infinity() ? unit() : has_nan() ? 1 : 0);
  }
  std::uint64_t nan_bits() const { return first_non_finite() + (has_infinity() ? unit() / 2 : 0); }

  int exponent_;
  int mantissa_;
};

}  // namespace qccl::common
