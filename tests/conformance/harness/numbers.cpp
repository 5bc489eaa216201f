#include "harness/numbers.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <optional>
#include <string_view>

#include "bench/common/soft_float.hpp"

namespace qccl::conformance {
namespace {

using common::SoftFloat;

/// The floats that the language has no type for.
std::optional<SoftFloat> narrow_of(DType dtype) {
  return bits_of(dtype) < 32 ? SoftFloat::find(dtype) : std::nullopt;
}

/// Element i of little-endian, low-nibble-first storage.
std::uint64_t load(const std::byte* data, std::size_t bits, std::size_t i) {
  if (bits == 4) return std::to_integer<unsigned>(data[i / 2]) >> (i % 2 * 4) & 15U;
  std::uint64_t word = 0;
  for (std::size_t b = 0; b < bits / 8; ++b) {
    word |= std::to_integer<std::uint64_t>(data[i * (bits / 8) + b]) << (8 * b);
  }
  return word;
}

void store(std::uint64_t word, std::byte* zeroed, std::size_t bits, std::size_t i) {
  if (bits == 4) zeroed[i / 2] |= static_cast<std::byte>((word & 15U) << (i % 2 * 4));
  for (std::size_t b = 0; b < bits / 8; ++b) {
    zeroed[i * (bits / 8) + b] = static_cast<std::byte>(word >> (8 * b));
  }
}

std::uint64_t mix(std::uint64_t x) {
  for (int round = 0; round < 3; ++round) x = (x ^ x >> 29) * 0x9e3779b97f4a7c15 + 1;
  return x ^ x >> 32;
}

/// Every rank needs every rank's input, so noise is cut from a pool that is made once. Its length
/// is prime, so that no two chunks of a tensor are alike.
const Values& pool_of(DType dtype) {
  constexpr std::size_t length = 30011;
  constexpr std::size_t dtypes = static_cast<std::size_t>(DType::float8_e8m0fnu) + 1;
  static std::array<Values, dtypes> pools;
  static std::array<std::once_flag, dtypes> made;
  const auto index = static_cast<std::size_t>(dtype);
  std::call_once(made[index], [&] {
    const Limits limits = limits_of(dtype);
    if (!limits.floating()) {
      pools[index] =
          integers(limits.lowest / 8, std::max(std::floor(limits.highest / 8), 1.0), length, index);
      return;
    }
    Values values = integers(-0x1p40, 0x1p40, length, index);
    for (std::size_t i = 0; i < length; ++i) {
      values[i] = std::ldexp(values[i], static_cast<int>(mix(i / 300) % 10) - 45);
    }
    pools[index] = rounded(dtype, values);
  });
  return pools[index];
}

}  // namespace

Limits limits_of(DType dtype) {
  if (const auto type = SoftFloat::find(dtype)) {
    return {-type->largest(), type->largest(), type->roundoff(), type->tiniest()};
  }
  if (dtype == DType::boolean) return {0, 1};
  const double values = std::min(std::ldexp(1, static_cast<int>(bits_of(dtype))), 0x1p52);
  if (to_string(dtype).starts_with("int")) return {-values / 2, values / 2 - 1};
  return {0, values - 1};
}

Bytes encode(DType dtype, std::span<const double> values) {
  Bytes bytes(bytes_of(dtype, values.size()));
  const auto each = [&](std::size_t bits, auto to_bits) {
    for (std::size_t i = 0; i < values.size(); ++i)
      store(to_bits(values[i]), bytes.data(), bits, i);
  };
  if (const auto narrow = narrow_of(dtype)) {
    // A NaN is all ones, which careless rounding would carry into the sign.
    const std::uint64_t nan = (std::uint64_t{1} << (bits_of(dtype) - 1)) - 1;
    each(bits_of(dtype), [&](double x) { return std::isnan(x) ? nan : narrow->to_bits(x); });
  } else if (dtype == DType::float32) {
    each(32, [](double x) { return std::bit_cast<std::uint32_t>(static_cast<float>(x)); });
  } else if (dtype == DType::float64) {
    each(64, [](double x) { return std::bit_cast<std::uint64_t>(x); });
  } else {
    each(bits_of(dtype), [](double x) { return static_cast<std::int64_t>(x); });
  }
  return bytes;
}

Values decode(DType dtype, std::span<const std::byte> bytes, std::size_t count) {
  Values values(count);
  const auto each = [&](std::size_t bits, auto from_bits) {
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = static_cast<double>(from_bits(load(bytes.data(), bits, i)));
    }
  };
  const std::size_t bits = bits_of(dtype);
  if (const auto narrow = narrow_of(dtype)) {
    each(bits, [&](std::uint64_t word) { return narrow->from_bits(word); });
  } else if (dtype == DType::float32) {
    each(32, [](auto word) { return std::bit_cast<float>(static_cast<std::uint32_t>(word)); });
  } else if (dtype == DType::float64) {
    each(64, [](std::uint64_t word) { return std::bit_cast<double>(word); });
  } else if (limits_of(dtype).lowest < 0) {
    each(bits, [&](auto w) { return static_cast<std::int64_t>(w << (64 - bits)) >> (64 - bits); });
  } else {
    each(bits, [](std::uint64_t word) { return word; });
  }
  return values;
}

Values rounded(DType dtype, std::span<const double> values) {
  return decode(dtype, encode(dtype, values), values.size());
}

Values noise(DType dtype, std::size_t count, std::size_t seed) {
  const Values& pool = pool_of(dtype);
  Values values;
  values.reserve(count);
  for (std::size_t at = mix(seed) % pool.size(); values.size() < count; at = 0) {
    const auto run = std::span(pool).subspan(at, std::min(pool.size() - at, count - values.size()));
    values.insert(values.end(), run.begin(), run.end());
  }
  if (limits_of(dtype).floating()) {
    for (std::size_t i = 5; i < count; i += 11) values[i] = 0;
  }
  return values;
}

Values integers(double lowest, double highest, std::size_t count, std::size_t seed) {
  const auto choices = static_cast<std::uint64_t>(highest - lowest) + 1;
  Values values(count);
  const std::uint64_t start = mix(seed);
  for (std::size_t i = 0; i < count; ++i) {
    values[i] = lowest + static_cast<double>(mix(start + i) % choices);
  }
  return values;
}

std::size_t digest(std::span<const std::byte> bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace qccl::conformance
