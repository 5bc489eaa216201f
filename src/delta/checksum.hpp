#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace qccl::detail {

using Checksum = std::uint64_t;

/// XXH3, in 64 bits with no seed.
Checksum checksum(std::span<const std::byte> bytes);

}  // namespace qccl::detail
