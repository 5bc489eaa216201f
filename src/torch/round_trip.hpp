#pragma once

#include <ATen/ATen.h>

#include <string>

namespace qccl::pytorch {

/// What a receiver would get of `values` in the lossy format `name`, and the bytes that would
/// travel. `values` is an fp32, fp16 or bf16 tensor on the CPU. Throws ArgumentError.
std::pair<at::Tensor, std::size_t> round_trip(const at::Tensor& values, const std::string& name);

}  // namespace qccl::pytorch
