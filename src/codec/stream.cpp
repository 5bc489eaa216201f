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

void stream_lines(const std::byte* from, std::byte* to, std::size_t bytes) {
  for (std::size_t line = 0; line < bytes; line += cache_line) {
    for (std::size_t i = 0; i < cache_line; i += sizeof(Int)) {
      hn::Stream(load_vector(IntTag{}, from + line + i), IntTag{},
                 reinterpret_cast<std::int32_t*>(to + line + i));
    }
  }
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qccl::detail {

HWY_EXPORT(stream_lines);

namespace {

/// Copies up to the last cache line boundary, and returns how many bytes are left after it.
std::size_t stream_most(const std::byte* from, std::byte* to, std::size_t bytes) {
  const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % cache_line);
  const std::size_t left = (bytes - head) % cache_line;
  std::copy_n(from, head, to);
  HWY_DYNAMIC_DISPATCH(stream_lines)(from + head, to + head, bytes - head - left);
  return left;
}

}  // namespace

void stream_copy(const std::byte* from, std::byte* to, std::size_t bytes) {
  const std::size_t done = bytes - stream_most(from, to, bytes);
  std::copy(from + done, from + bytes, to + done);
  hwy::FlushStream();
}

void TileStream::push(std::byte* to, std::size_t bytes) {
  waiting_ = stream_most(tile() - waiting_, to - waiting_, waiting_ + bytes);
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
