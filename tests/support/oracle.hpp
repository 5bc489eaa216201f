#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codec/codec.hpp"

/// docs/formats.md, one value at a time and with no regard for speed. Every codec must write the
/// same bytes as this. It takes the Codec's argument types, and shares no code with the library.
namespace qccl::oracle {

using Bytes = std::vector<std::byte>;

/// The largest finite value of a float dtype.
double largest(DType dtype);

/// The bits of the nearest value of a float dtype, ties to even.
std::uint64_t to_bits(DType dtype, double value);
double from_bits(DType dtype, std::uint64_t bits);

/// Values as a tensor of a float dtype, and back.
Bytes to_tensor(DType dtype, std::span<const float> values);
std::vector<float> from_tensor(DType dtype, std::span<const std::byte> tensor);

Bytes encode(Format format, std::span<const float> values);
/// `dtype` is the tensor's, whose range the values are limited to. They are not rounded to it.
std::vector<float> decode(Format format, DType dtype, const std::byte* encoded, std::size_t count);

/// As Codec::fuse, for one step.
void fuse(Format format, DType dtype, const detail::FusedStep& step);

/// As Codec::reduce.
void reduce(DType dtype, Op op, std::span<const std::byte* const> terms, std::byte* to,
            std::size_t count);

}  // namespace qccl::oracle
