#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "qccl/quantized.hpp"
#include "quantized/site.hpp"

// The functions of qccl/pack.hpp on any device. `buffer` is in the site's memory.
namespace qccl::detail {

std::span<std::byte> pack(const Site& site, std::span<const QuantizedView> tensors,
                          std::span<std::byte> buffer);

std::vector<QuantizedView> unpack(const Site& site, std::span<const std::byte> buffer);

}  // namespace qccl::detail
