#pragma once

#include "qccl/quantized.hpp"
#include "quantized/device_stream.hpp"

// The functions of qccl/quantized.hpp on any device.
namespace qccl::detail {

QuantizedTensor quantize(const DeviceStream& on, const TensorView& values, const Scheme& scheme);
void quantize_dynamic(const DeviceStream& on, const TensorView& values,
                      const QuantizedView& output);
void calibrate(const DeviceStream& on, const TensorView& values, const QuantizedView& output);
void quantize_into(const DeviceStream& on, const TensorView& values, const QuantizedView& output);
void dequantize(const DeviceStream& on, const QuantizedView& input, const TensorView& values);

}  // namespace qccl::detail
