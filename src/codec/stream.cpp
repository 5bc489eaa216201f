#include "codec/stream.hpp"

#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/stream.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include <algorithm>

#include "codec/elements-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {

template <bool streaming>
void copy_lines(const std::byte* from, std::byte* to, std::size_t bytes) {
  for (std::size_t line = 0; line < bytes; line += cache_line) {
    for (std::size_t i = 0; i < cache_line; i += sizeof(Int)) {
      const Int values = load_vector(IntTag{}, from + line + i);
      auto* const place = reinterpret_cast<std::int32_t*>(to + line + i);
      streaming ? hn::Stream(values, IntTag{}, place) : hn::Store(values, IntTag{}, place);
    }
  }
}

void write_lines(const std::byte* from, std::byte* to, std::size_t bytes, bool streaming) {
  streaming ? copy_lines<true>(from, to, bytes) : copy_lines<false>(from, to, bytes);
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qccl::detail {

HWY_EXPORT(write_lines);

namespace {

/// Copies up to the last cache line boundary, and returns how many bytes are left after it.
std::size_t copy_most(const std::byte* from, std::byte* to, std::size_t bytes, bool streaming) {
  const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % cache_line);
  const std::size_t left = (bytes - head) % cache_line;
  std::copy_n(from, head, to);
  HWY_DYNAMIC_DISPATCH(write_lines)(from + head, to + head, bytes - head - left, streaming);
  return left;
}

}  // namespace

void stream_copy(const std::byte* from, std::byte* to, std::size_t bytes) {
  const std::size_t done = bytes - copy_most(from, to, bytes, true);
  std::copy(from + done, from + bytes, to + done);
  hwy::FlushStream();
}

void cached_copy(const std::byte* from, std::byte* to, std::size_t bytes) {
  // From about 2 KiB, glibc copies with `rep movsb`. AMD's Zen 3 runs that 15 times slower if the
  // destination is 1 to 31 bytes further into its page than the source. A large block from malloc
  // is 16 bytes into its page, and staging memory at the start of one.
  const std::size_t ahead =
      (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % 4096;
  const bool stalls = bytes >= 2048 && ahead > 0 && ahead < 32;
  const std::size_t done = stalls ? bytes - copy_most(from, to, bytes, false) : 0;
  std::copy(from + done, from + bytes, to + done);
}

void TileStream::push(std::byte* to, std::size_t bytes) {
  waiting_ = copy_most(tile() - waiting_, to - waiting_, waiting_ + bytes, true);
  std::memcpy(buffer_.data(), tile() + bytes - cache_line, cache_line);
  end_ = to + bytes;
}

void TileStream::flush() {
  if (end_ == nullptr) return;
  std::copy_n(tile() - waiting_, waiting_, end_ - waiting_);
  hwy::FlushStream();
  waiting_ = 0;
  end_ = nullptr;
}

}  // namespace qccl::detail
#endif
