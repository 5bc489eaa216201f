#include "cuda_codec/twins.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "codec/codes/element.hpp"
#include "support/text.hpp"

namespace qccl::test {

using namespace detail;

Bytes Dice::bytes(std::size_t size) {
  Bytes result(size);
  for (std::size_t i = 0; i < size; i += 8) {
    const std::uint64_t word = engine_();
    std::memcpy(&result[i], &word, std::min(size - i, sizeof word));
  }
  return result;
}

std::size_t Dice::count() {
  if (one_in(3)) return below(700);
  return pick(std::array{1, 4, 16, 32, 128, 256, 512, 1024, 4096}) + below(3) - 1;
}

Bytes Dice::values(DType dtype, std::size_t count, bool wild) {
  const float largest = largest_of(dtype);
  const std::array sizes{1.0F, 0.0F, 127.0F, 3e-3F, 1e-6F, 1e-39F, largest / 3, largest};
  Bytes tensor(bytes_of(dtype, count));
  for (std::size_t i = 0; i < count;) {
    const float size = sizes[below(wild ? sizes.size() : 5)];
    // Few levels make ties, and values that are exactly the size.
    const auto levels = pick(std::array<std::size_t, 4>{1, 254, 1 << 12, 1 << 24});
    const std::size_t signs = below(4);
    for (const std::size_t end = std::min(count, i + 1 + below(400)); i < end; ++i) {
      const float part = static_cast<float>(below(levels + 1)) / static_cast<float>(levels);
      const bool negative = signs < 2 ? signs == 1 : one_in(2);
      scalar::write_float(dtype, tensor.data(), i, (negative ? -size : size) * part);
    }
    if (!wild || !one_in(4)) continue;
    scalar::write_float(dtype, tensor.data(), i - 1, one_in(2) ? INFINITY : -INFINITY);
    if (one_in(2)) tensor[bytes_of(dtype, i - 1)] |= static_cast<std::byte>(1 + below(127));
  }
  return tensor;
}

std::size_t Twins::add(const Bytes& contents, std::size_t alignment) {
  const std::size_t step = aligned_ ? 16 : std::max(alignment, std::size_t{1} << dice_.below(5));
  const std::size_t offset = step * dice_.below(4);
  Bytes host = dice_.bytes(offset + contents.size() + (dice_.one_in(3) ? 64 : 0));
  std::ranges::copy(contents, host.data() + offset);
  auto device = subject_.codec.allocate(host.size());
  subject_.codec.copy(host.data(), device.get(), host.size(), {subject_.stream});
  buffers_.push_back({std::move(host), std::move(device), offset});
  return buffers_.size() - 1;
}

void Twins::compare(const std::string& what, const std::function<void(const Side&)>& operation) {
  Side cpu{*cpu_codec()};
  Side other{subject_.codec, {subject_.stream}};
  for (Buffer& buffer : buffers_) {
    cpu.buffers.push_back(buffer.host.data() + buffer.offset);
    other.buffers.push_back(buffer.device.get() + buffer.offset);
  }
  subject_.enqueue([&] { operation(other); });
  operation(cpu);

  for (const Buffer& buffer : buffers_) {
    Bytes actual(buffer.host.size());
    subject_.codec.copy(buffer.device.get(), actual.data(), actual.size(), other.launch);
    subject_.codec.synchronize(subject_.stream);
    if (actual == buffer.host) continue;
    const auto [got, expected] = std::ranges::mismatch(actual, buffer.host);
    throw std::runtime_error(
        concat(what, ": byte ", got - actual.begin() - static_cast<long>(buffer.offset),
               " of buffer ", &buffer - buffers_.data(), " is ", static_cast<int>(*got),
               ", and the CPU's is ", static_cast<int>(*expected)));
  }
}

}  // namespace qccl::test
