#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "qccl/format.hpp"
#include "qccl/on_gpu.hpp"
#include "qccl/tensor.hpp"

// A tensor's values in a lossy format, as the collectives send them (docs/formats.md). `values` is
// an fp32, fp16 or bf16 tensor, and `automatic` counts as int8. An ArgumentError leaves outputs
// unchanged. A GPU's tensor needs an OnGpu. Its encoded form is then on that GPU, and
// the function only enqueues its work.
namespace qccl {

/// The bytes that `encode` writes, which depend only on the format and the number of values.
std::size_t encoded_bytes(const TensorView& values, Format format);

/// Returns the part of `buffer` that it used. `buffer` may be at any address.
std::span<std::byte> encode(const TensorView& values, Format format, std::span<std::byte> buffer,
                            const OnGpu& = {});

/// As above, for a host tensor, into a new buffer.
std::vector<std::byte> encode(const TensorView& values, Format format);

/// Writes what a receiver would get. `encoded` does not describe itself, so the format and the
/// number of values must be those that `encode` had. The dtype may differ.
void decode(std::span<const std::byte> encoded, Format format, const TensorView& values,
            const OnGpu& = {});

}  // namespace qccl
