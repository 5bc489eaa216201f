#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

// Values with the statistics that lossless coding feeds on.
namespace qccl::test {

/// Normal values whose scale changes every 256, as a gradient's does from row to row.
inline std::vector<float> gradients(std::size_t count, std::mt19937& random) {
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  float scale = 1;
  for (std::size_t i = 0; i < count; ++i) {
    if (i % 256 == 0) scale = std::exp2(1.5F * normal(random) - 10);
    values[i] = scale * normal(random);
  }
  return values;
}

/// Each value's top half, which is a bfloat16.
inline std::vector<std::uint16_t> top_halves(std::span<const float> values) {
  std::vector<std::uint16_t> halves;
  for (const float x : values) halves.push_back(std::bit_cast<std::uint32_t>(x) >> 16);
  return halves;
}

/// As `gradients`, with the 16 low bits of zero that autocast leaves.
inline std::vector<float> autocast_gradients(std::size_t count, std::mt19937& random) {
  std::vector<float> values = gradients(count, random);
  for (float& x : values) x = std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) & 0xFFFF0000);
  return values;
}

template <class T>
std::vector<std::byte> bytes_in(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

}  // namespace qccl::test
