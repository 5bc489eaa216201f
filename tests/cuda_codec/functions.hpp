#pragma once

#include <functional>

#include "cuda_codec/twins.hpp"
#include "qccl/quantized.hpp"

namespace qccl::test {

/// The functions of qccl/cuda_functions.hpp on one stream, or their emulation.
struct Functions {
  std::function<QuantizedTensor(const TensorView&, const Scheme&)> quantize;
  std::function<void(const TensorView&, const QuantizedView&)> calibrate;
  std::function<void(const TensorView&, const QuantizedView&)> quantize_into;
  std::function<void(const QuantizedView&, const TensorView&)> dequantize;
  std::function<std::span<std::byte>(const QuantizedViews&, std::span<std::byte>)> pack;
  std::function<std::vector<QuantizedView>(std::span<const std::byte>)> unpack;
};

/// Compares them with the host's functions, on CUDA views of the subject's memory.
void compare_functions(const Subject&, const Functions&, Dice&);

}  // namespace qccl::test
