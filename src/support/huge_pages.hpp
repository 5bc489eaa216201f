#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

namespace qccl::detail {

/// For host memory that is new and about to be written whole. Faulting it in 4 KiB at a time would
/// take longer than filling it. This is only advice, which a kernel may decline.
inline void prefer_huge_pages(void* memory, std::size_t bytes) {
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  if (std::align(huge_page, huge_page, memory, bytes) == nullptr) return;
  madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
}

}  // namespace qccl::detail
