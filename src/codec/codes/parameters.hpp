#pragma once

#include <cstddef>
#include <optional>

#include "codec/codec.hpp"

// The index of the first invalid parameter, if there is one. The parameters are in host memory.
namespace qccl::detail {

std::optional<std::size_t> first_bad_scale(const Codes& codes);
std::optional<std::size_t> first_bad_zero_point(const Codes& codes);

}  // namespace qccl::detail
