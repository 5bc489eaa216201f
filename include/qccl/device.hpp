#pragma once

#include <cstdint>

namespace qccl {

/// Where a tensor's memory is.
enum class Device : std::uint8_t { cpu, cuda };

/// A `cudaStream_t`, opaque so that the core needs no CUDA header. Host tensors ignore it.
using Stream = void*;

}  // namespace qccl
