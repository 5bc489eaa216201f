#pragma once

#include <ATen/ATen.h>

#include <string>
#include <vector>

namespace qccl::pytorch {

/// What a receiver would get of `values` in the lossy format `name`, and the bytes that would
/// travel. `values` is an fp32, fp16 or bf16 tensor on the CPU. Throws ArgumentError.
std::pair<at::Tensor, std::size_t> round_trip(const at::Tensor& values, const std::string& name);

/// The same for gradients of these shapes, which lie end to end in `values`, under `compress`. The
/// bytes are those of a step that does not update its scales.
std::pair<at::Tensor, std::size_t> round_trip_gradients(
    const at::Tensor& values, const std::vector<std::vector<std::int64_t>>& shapes,
    const std::string& name);

}  // namespace qccl::pytorch
