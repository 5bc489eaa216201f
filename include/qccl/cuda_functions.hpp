#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "qccl/delta.hpp"
#include "qccl/device.hpp"
#include "qccl/quantized.hpp"

/// The functions of quantized.hpp and pack.hpp for CUDA tensors, with the same results. Link
/// `qccl::cuda`.
///
/// Tensors and buffers are on the calling thread's current GPU. Each function runs after the work
/// that is already on `stream`, and returns when its own is done: it checks values as the host's
/// does, so it cannot be captured in a graph. With no driver or GPU it throws ArgumentError.
namespace qccl::cuda {

/// The result is on the GPU.
QuantizedTensor quantize(const TensorView& values, const Scheme& scheme, Stream stream);

void quantize_dynamic(const TensorView& values, const QuantizedView& output, Stream stream);

void calibrate(const TensorView& values, const QuantizedView& output, Stream stream);

void quantize_into(const TensorView& values, const QuantizedView& output, Stream stream);

void dequantize(const QuantizedView& input, const TensorView& values, Stream stream);

/// `buffer` has room for qccl::packed_bytes(tensors). Returns the part that it used.
std::span<std::byte> pack(const QuantizedViews& tensors, std::span<std::byte> buffer,
                          Stream stream);

/// The tensors of a packed buffer, as read-only CUDA views into it.
std::vector<QuantizedView> unpack(std::span<const std::byte> buffer, Stream stream);

/// For the functions of delta.hpp, which then take tensors on the host and on this GPU alike.
OnGpu on(Stream stream);

}  // namespace qccl::cuda
