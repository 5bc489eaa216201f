#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "codec/codec.hpp"

/// The operations of the host's Codec, which states their contracts.
namespace qccl::detail::cpu {

void fuse(Format format, DTypes dtypes, std::span<const FusedStep> steps, Launch launch);
void equalize(const Rearrangement& job);
void restore(const Rearrangement& job);
void report_peaks(const Arrangement& arrangement);
void rescale(const Arrangement& arrangement);
void reduce(DType dtype, Op op, std::span<const std::byte* const> terms, std::byte* to,
            std::size_t count);
void weigh(DType dtype, std::span<const std::byte* const> terms, float weight, std::byte* to,
           std::size_t count);
void gather(const Strided& from, std::size_t first, std::size_t bytes, std::byte* to);
void scatter(const std::byte* from, const Strided& to, std::size_t first, std::size_t bytes);

// These work on quantized tensors, and are in codes/.
void dequantize(std::span<const Codes> terms, float divisor, DType dtype, std::byte* to,
                std::size_t count, Launch);
void quantize(DType dtype, const std::byte* from, const Codes& to, std::size_t count, Launch);
void observe(DType dtype, const std::byte* from, const Codes& codes, Reach* reach,
             std::size_t count, Launch);
void calibrate(DType dtype, const Reach* reach, const Codes& to, std::uint32_t* faults);
void inspect(const Codes& codes, std::uint32_t* faults, Launch);

}  // namespace qccl::detail::cpu
