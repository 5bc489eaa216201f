#pragma once

#include <c10/core/Stream.h>

#include <memory>

#include "qccl/delta.hpp"
#include "qccl/quantized.hpp"
#include "qccl/transport.hpp"

// All that the backend needs from CUDA and NCCL themselves. In a build without them, no_gpu.cpp
// throws ArgumentError instead.
namespace qccl::pytorch {

/// A transport for collectives on the current GPU, among the ranks of `host`.
std::unique_ptr<Transport> gpu_transport(std::unique_ptr<Transport> host, bool over_nccl);

/// The way to the tensors of the stream's GPU, for weight deltas.
OnGpu on_gpu(c10::Stream stream);

/// The functions of qccl/cuda_functions.hpp, or the host's with the same arguments.
struct Functions {
  QuantizedTensor (*quantize)(const TensorView&, const Scheme&, Stream);
  void (*dequantize)(const QuantizedView&, const TensorView&, Stream);
  std::span<std::byte> (*pack)(const QuantizedViews&, std::span<std::byte>, Stream);
  std::vector<QuantizedView> (*unpack)(std::span<const std::byte>, Stream);
};
Functions gpu_functions();

/// Whether a CUDA graph is being captured on the stream.
bool is_capturing(c10::Stream stream);

/// Lets this thread query the events of `device` while another thread captures a graph.
void ignore_captures(c10::Device device);

}  // namespace qccl::pytorch
