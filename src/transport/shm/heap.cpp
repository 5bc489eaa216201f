#include "transport/shm/heap.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "transport/common.hpp"

namespace qccl::detail::shm {

Heap::Heap(const File& file, const Layout& layout) : segment_(file, layout) {}

std::shared_ptr<std::byte> Heap::allocate(std::size_t bytes) {
  const Layout& layout = segment_.layout();
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t length = round_up(std::clamp<std::size_t>(bytes, 1, layout.bytes), page);

  std::unique_lock lock(mutex_);
  std::size_t offset = layout.heap;
  for (const auto& [start, taken] : blocks_) {
    if (start - offset >= length) break;
    offset = start + taken;
  }
  if (!segment_.in_heap(offset, length)) {
    fail_transport("no room for ", bytes, " more bytes in this rank's ", layout.bytes - layout.heap,
                   " of shared memory; keep fewer communicators alive, or set QCCL_SHM=0");
  }
  std::byte* const block = segment_.at(offset, length);
  blocks_.emplace(offset, length);
  lock.unlock();
  return {block, [heap = shared_from_this(), offset, length](std::byte*) {
            heap->release(offset, length);
          }};
}

void Heap::release(std::size_t offset, std::size_t bytes) {
  if (frozen_ || !segment_.mapped()) return;
  madvise(segment_.at(offset, bytes), bytes, MADV_REMOVE);
  const std::lock_guard lock(mutex_);
  blocks_.erase(offset);
}

}  // namespace qccl::detail::shm
