#include "buffer.hpp"

#include <algorithm>
#include <cstdint>

namespace qccl::perf {
namespace {

// A multiple of every element size that stays in the cache.
constexpr std::size_t run_bytes = std::size_t{64} << 10;

}  // namespace

Buffer::Buffer(Memory& memory, DType dtype, int parts, std::size_t count, std::size_t tensors)
    : memory_(&memory), pieces_per_part_(std::clamp<std::size_t>(count, 1, tensors)) {
  const auto view = [&](std::byte* data, std::size_t elements) {
    return TensorView(data, dtype, {static_cast<std::int64_t>(elements)}, {}, memory.device());
  };
  const auto allocate = [&](std::size_t elements) {
    std::byte* data = storage_.emplace_back(memory.allocate(bytes_of(dtype, elements))).get();
    whole_.push_back(view(data, elements));
    return data;
  };
  if (tensors == 1) {
    std::byte* const data = allocate(count * parts);
    for (int index = 0; index < parts; ++index) {
      pieces_.push_back(view(data + bytes_of(dtype, count * index), count));
    }
  } else {
    for (std::size_t i = 0; i < pieces_per_part_ * parts; ++i) {
      const bool longer = i % pieces_per_part_ < count % pieces_per_part_;
      allocate(count / pieces_per_part_ + (longer ? 1 : 0));
    }
    pieces_ = whole_;
  }
}

std::span<const TensorView> Buffer::part(int index) const {
  return std::span(pieces_).subspan(index * pieces_per_part_, pieces_per_part_);
}

void Buffer::fill(std::span<const TensorView> tensors, std::span<const std::byte> pattern) const {
  std::size_t phase = 0;
  for (const TensorView& tensor : tensors) {
    for (std::size_t done = 0; done < tensor.bytes();) {
      const std::size_t bytes = std::min(tensor.bytes() - done, pattern.size() - phase);
      memory_->copy(static_cast<std::byte*>(tensor.data()) + done, &pattern[phase], bytes);
      done += bytes;
      phase = (phase + bytes) % pattern.size();
    }
  }
}

void Buffer::poison() const { fill(whole_, std::vector(run_bytes, std::byte{0xff})); }

void Buffer::read(int index, const std::function<void(std::span<const std::byte>)>& visit) const {
  std::vector<std::byte> run(run_bytes);
  for (const TensorView& tensor : part(index)) {
    for (std::size_t done = 0; done < tensor.bytes(); done += run_bytes) {
      const std::size_t bytes = std::min(tensor.bytes() - done, run_bytes);
      memory_->copy(run.data(), static_cast<const std::byte*>(tensor.data()) + done, bytes);
      visit({run.data(), bytes});
    }
  }
}

}  // namespace qccl::perf
