#pragma once

#include "qccl/quantized.hpp"
#include "quantized/site.hpp"

// The functions of qccl/quantized.hpp on any device.
namespace qccl::detail {

QuantizedTensor quantize(const Site& site, const TensorView& values, const Scheme& scheme);
void calibrate(const Site& site, const TensorView& values, const QuantizedView& output);
void quantize_into(const Site& site, const TensorView& values, const QuantizedView& output);
void dequantize(const Site& site, const QuantizedView& input, const TensorView& values);

}  // namespace qccl::detail
