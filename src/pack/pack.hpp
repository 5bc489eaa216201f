#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "qccl/quantized.hpp"
#include "quantized/device_stream.hpp"

// The functions of qccl/pack.hpp on any device. `buffer` is on that device.
namespace qccl::detail {

std::span<std::byte> pack(const DeviceStream& on, std::span<const QuantizedView> tensors,
                          std::span<std::byte> buffer);

std::vector<QuantizedView> unpack(const DeviceStream& on, std::span<const std::byte> buffer);

}  // namespace qccl::detail
