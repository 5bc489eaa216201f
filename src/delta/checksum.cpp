#include "delta/checksum.hpp"

#define XXH_INLINE_ALL
#include <xxhash/xxhash.h>

namespace qccl::detail {

Checksum checksum(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace qccl::detail
