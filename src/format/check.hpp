#pragma once

#include "qccl/format.hpp"

namespace qccl::detail {

/// Throws ArgumentError unless the encoding is an enumerator and the block is 32, 64, 128 or 256.
void check(Format format);

}  // namespace qccl::detail
