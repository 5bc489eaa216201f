#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>

#include "transport/shm/segment.hpp"

namespace qccl::detail::shm {

/// This rank's segment, handed out in whole pages. Each block keeps it alive.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  Heap(const File& file, const Layout& layout);

  Segment& segment() { return segment_; }

  /// A block whose pages go back to the system when it is freed. Throws TransportError.
  std::shared_ptr<std::byte> allocate(std::size_t bytes);

  /// From now on a freed block stays as it is, since peers may still be reading it.
  void freeze() { frozen_ = true; }

 private:
  void release(std::size_t offset, std::size_t bytes);

  Segment segment_;
  std::atomic<bool> frozen_ = false;
  std::mutex mutex_;
  /// Each block's length, by its offset.
  std::map<std::size_t, std::size_t> blocks_;
};

}  // namespace qccl::detail::shm
