// The lossless codec on bf16, for codec.py to load and time beside its peers.

#include "lossless/frame.hpp"

namespace lossless = qccl::detail::lossless;

extern "C" {

std::size_t bound(std::size_t bytes) { return lossless::frame_bound(bytes); }

std::size_t compress_bf16(const std::byte* values, std::size_t bytes, std::byte* frame) {
  return lossless::compress({values, bytes}, lossless::Content::of(qccl::DType::bfloat16), frame);
}

void decompress_bf16(const std::byte* frame, std::size_t size, std::byte* values,
                     std::size_t bytes) {
  lossless::Reader in({frame, size});
  lossless::decompress(in, {values, bytes});
}
}
