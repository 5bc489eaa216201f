#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "codec/codec.hpp"

/// The CPU codec's operations on quantized tensors. Each has the contract of the Codec method of
/// the same name, and sets up its own float environment.
namespace qccl::detail::cpu {

void dequantize(std::span<const Codes> terms, float divisor, DType dtype, std::byte* to,
                std::size_t count, Launch);
void quantize(DType dtype, const std::byte* from, const Codes& to, std::size_t count, Launch);
void observe(DType dtype, const std::byte* from, const Codes& grouping, Reach* reach,
             std::size_t count, Launch);
void calibrate(const Reach* reach, const Codes& to, Launch);
void inspect(const Codes& codes, std::uint32_t* faults, Launch);

}  // namespace qccl::detail::cpu
