#pragma once

#include <map>

#include "cuda/codec/arguments.hpp"

namespace qccl::detail::gpu {

/// What to launch for each kernel: a `__global__` function, or its emulation.
using Kernels = std::map<KernelKey, const void*>;

// The kernels that nvcc compiled, in two halves so that they build side by side.
void add_format_kernels(Kernels& to);
void add_tensor_kernels(Kernels& to);

}  // namespace qccl::detail::gpu
