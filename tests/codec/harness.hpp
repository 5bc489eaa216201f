#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "codec/codec.hpp"
#include "support/oracle.hpp"

namespace qccl::test {

using oracle::Bytes;
using Floats = std::vector<float>;

inline constexpr std::array blocks{32, 64, 128, 256};
inline constexpr std::array compressible{DType::float32, DType::float16, DType::bfloat16};

inline detail::Codec& codec() { return *detail::cpu_codec(); }

/// Runs `body` on each instruction set that this machine and this build have.
void for_each_target(const std::function<void()>& body);

/// Runs `body` for each lossy format, with the default block, and each dtype that it takes.
void for_each_format_and_dtype(const std::function<void(Format, DType)>& body);

/// Bytes that start `offset` past a cache line, between guards.
class Guarded {
 public:
  Guarded(std::span<const std::byte> contents, std::size_t offset);

  std::byte* data() { return memory_.data() + start_; }
  /// Fails the test if a guard has changed.
  [[nodiscard]] Bytes contents() const;

 private:
  Bytes memory_;
  std::size_t start_;
  std::size_t size_;
};

/// The first difference, or "none", so that a failure prints one byte and not two buffers.
std::string difference(std::span<const std::byte> actual, std::span<const std::byte> expected);

Bytes random_bytes(std::size_t size, std::mt19937& random);

/// Values with `size` as their largest magnitude.
Floats uniform(std::size_t count, double size, std::mt19937& random);

// The codec's steps, on values that are first rounded to `dtype`.
Bytes encode(Format format, DType dtype, const Floats& values);
Floats decode(Format format, DType dtype, const Bytes& encoded, std::size_t count);
inline Floats round_trip(Format format, DType dtype, const Floats& values) {
  return decode(format, dtype, encode(format, dtype, values), values.size());
}

/// What an all_reduce gives when rank 0 owns every block.
Floats two_shot(Format format, DType dtype, Op op, const std::vector<Floats>& ranks);

}  // namespace qccl::test
