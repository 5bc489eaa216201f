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
/// The heap has addresses for so many communicators, should all fill their staging memory.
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
  void* base = mmap(nullptr, layout.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  check(base != MAP_FAILED, "mmap");
  base_ = static_cast<std::byte*>(base);
  // A core dump would fill the file's holes, and a child would keep it after all ranks have gone.
  madvise(base, layout.bytes, MADV_DONTDUMP);
  madvise(base, layout.bytes, MADV_DONTFORK);
}

Segment::~Segment() {
  if (mapped() && !leaked_) munmap(base_, layout_.bytes);
}

bool Segment::mapped() const { return getpid() == process_; }

}  // namespace qccl::detail::shm
