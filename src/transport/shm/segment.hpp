#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>

#include "support/memory.hpp"
#include "transport/shm/system.hpp"

namespace qccl::detail::shm {

/// What a rank shows the others of its host. It starts as zeros.
struct alignas(cache_line) Status {
  enum class State : std::uint32_t { present, left, aborted };

  Bell bell;
  std::atomic<State> state;
};

/// Where things are in a segment: its owner's Status, a ring from each rank of the host, the heap.
struct Layout {
  Layout(std::size_t ranks, std::size_t staging_bytes);

  std::size_t ring(std::size_t sender) const;

  std::size_t ring_capacity, heap, bytes;
};

/// A mapping of one rank's shared memory. The file has no name, so it goes with its last mapping,
/// and it is sparse, so only the pages in use cost anything.
///
/// Addresses are taken in proportion to use too. A view maps the file from its start. When more is
/// needed, a view at least twice as long is added, and the earlier ones stay, as others point into
/// them. Any thread may use a segment.
class Segment {
 public:
  /// A new file. Throws TransportError, as does the constructor.
  static File create(const Layout& layout);

  Segment(const File& file, const Layout& layout);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  const Layout& layout() const { return layout_; }
  Status& status() const { return *reinterpret_cast<Status*>(views_[0].data()); }
  std::byte* ring(std::size_t sender) const { return views_[0].data() + layout_.ring(sender); }
  /// The address of some bytes of the heap. Throws TransportError if they cannot be mapped.
  std::byte* at(std::size_t offset, std::size_t bytes) {
    const View& longest = views_[count_ - 1];
    return (offset + bytes <= longest.size() ? longest : extend(offset + bytes)).data() + offset;
  }
  /// Out of the heap's range for an address that is not in it.
  std::size_t offset_of(const void* address) const;
  bool in_heap(std::size_t offset, std::size_t bytes) const {
    return offset >= layout_.heap && offset <= layout_.bytes && bytes <= layout_.bytes - offset;
  }

  /// False in a forked child, which inherits this object and not the mapping.
  bool mapped() const;
  /// Leaves the mapping in place for the life of the process.
  void leak() { leaked_ = true; }

 private:
  using View = std::span<std::byte>;

  /// Returns a view of at least this length.
  const View& extend(std::size_t bytes);
  std::span<const View> views() const { return std::span(views_).first(count_); }

  Layout layout_;
  /// More than the largest file can need.
  std::array<View, 32> views_;
  std::atomic<std::size_t> count_ = 1;
  std::mutex extending_;
  pid_t process_;
  bool leaked_ = false;
};

}  // namespace qccl::detail::shm
