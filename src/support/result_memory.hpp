#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

#include "support/memory.hpp"

namespace qccl::detail {

/// As allocate_host, for a result that every call makes anew and writes whole. Faulting in its
/// pages would take longer than filling them.
///
/// So it is aligned by hand, since glibc's aligned allocation does not fit into the block that the
/// last one of its size has freed. And where it must be new, it asks for huge pages.
inline std::shared_ptr<std::byte> allocate_result(std::size_t bytes) {
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  std::size_t room = bytes + cache_line;
  const std::shared_ptr<void> block(::operator new(room),
                                    [](void* all) { ::operator delete(all); });
  void* start = block.get();
  auto* const result = static_cast<std::byte*>(std::align(cache_line, bytes, start, room));
  if (std::align(huge_page, 2 * huge_page, start, room) != nullptr) {
    madvise(start, room / huge_page * huge_page, MADV_HUGEPAGE);
  }
  return {block, result};
}

}  // namespace qccl::detail
