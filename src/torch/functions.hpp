#pragma once

#include <string_view>
#include <vector>

#include "torch/codes.hpp"

// The core's functions on quantized tensors, on whichever device those are.
namespace qccl::pytorch {

/// The scheme that Python calls `name`, or ArgumentError.
Scheme scheme_named(std::string_view name);

Codes quantize_tensor(const at::Tensor& values, const Scheme& scheme);
void dequantize_tensor(const Codes& input, const at::Tensor& values);

at::Tensor pack_tensors(const std::vector<Codes>& tensors);
/// The results share the buffer's memory.
std::vector<Codes> unpack_tensors(const at::Tensor& buffer);

}  // namespace qccl::pytorch
