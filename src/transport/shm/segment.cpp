#include "transport/shm/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "transport/common.hpp"
#include "transport/shm/ring.hpp"

namespace qccl::detail::shm {
namespace {

constexpr std::size_t kibibyte = 1024, mebibyte = 1024 * kibibyte;
/// A multiple of every page size.
constexpr std::size_t heap_alignment = 64 * kibibyte;
/// The heap has room for so many communicators, should all fill their staging memory.
constexpr std::size_t communicators = 64;
constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

}  // namespace

Layout::Layout(std::size_t ranks, std::size_t staging_bytes)
    : ring_capacity(
          std::bit_floor(std::clamp(512 * kibibyte / ranks, 4 * kibibyte, 64 * kibibyte))),
      heap(round_up(ring(ranks), heap_alignment)),
      bytes(heap +
            communicators * round_up(std::clamp(staging_bytes, 64 * mebibyte, 1024 * mebibyte),
                                     heap_alignment)) {}

std::size_t Layout::ring(std::size_t sender) const {
  return sizeof(Status) + sender * Ring::footprint(ring_capacity);
}

File Segment::create(const Layout& layout) {
  // Going over this limit would raise a signal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < layout.bytes) {
    fail_transport("the limit on a file's size is below ", layout.bytes, " bytes");
  }
  File file(memfd_create("qccl", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
  check(ftruncate(file.get(), static_cast<off_t>(layout.bytes)) == 0, "ftruncate");
  check(fcntl(file.get(), F_ADD_SEALS, seals) == 0, "fcntl");
  return file;
}

Segment::Segment(const File& file, const Layout& layout) : layout_(layout), process_(getpid()) {
  // Touching memory past the end of the file would raise a signal.
  const int sealed = fcntl(file.get(), F_GET_SEALS);
  if (sealed < 0 || (sealed & seals) != seals ||
      lseek(file.get(), 0, SEEK_END) != static_cast<off_t>(layout.bytes)) {
    fail_transport("a peer's memory is not a sealed file of ", layout.bytes, " bytes");
  }
  void* base = mmap(nullptr, layout.heap, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  check(base != MAP_FAILED, "mmap");
  views_[0] = {static_cast<std::byte*>(base), layout.heap};
  // A core dump would fill the file's holes, and a child would keep it after all ranks have gone.
  // Later views inherit this.
  madvise(base, layout.heap, MADV_DONTDUMP);
  madvise(base, layout.heap, MADV_DONTFORK);
  try {
    extend(layout.heap + 1);  // If the system cannot, it is not too late to do without.
  } catch (const TransportError&) {
    munmap(base, layout.heap);
    throw;
  }
}

Segment::~Segment() {
  if (!mapped() || leaked_) return;
  for (const View& view : views()) munmap(view.data(), view.size());
}

const Segment::View& Segment::extend(std::size_t bytes) {
  const std::lock_guard lock(extending_);
  if (bytes > views().back().size()) {
    const std::size_t length = std::min(std::bit_ceil(bytes), layout_.bytes);
    // From a length of 0, this maps the same file again. So no descriptor has to stay open, which a
    // child would inherit.
    void* base = mremap(views_[0].data(), 0, length, MREMAP_MAYMOVE);
    check(base != MAP_FAILED, "mapping more shared memory");
    views_[count_] = {static_cast<std::byte*>(base), length};
    ++count_;
  }
  return views().back();
}

std::size_t Segment::offset_of(const void* address) const {
  for (const View& view : views()) {
    const std::size_t offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(view.data());
    if (offset < view.size()) return offset;
  }
  return 0;
}

bool Segment::mapped() const { return getpid() == process_; }

}  // namespace qccl::detail::shm
