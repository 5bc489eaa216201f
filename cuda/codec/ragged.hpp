#pragma once

#include "cuda/codec/machine.hpp"

// Loads and stores of up to vector_bytes at any address: for tails, and for unaligned tensors.
namespace qccl::detail::gpu {

struct Vector {
  std::uint64_t low;
  std::uint64_t high;
};

template <unsigned unit>
using Unit = std::integral_constant<unsigned, unit>;

/// Calls `access(offset, unit)` to cover `bytes` at `address`. A whole vector of a tensor that is
/// only aligned to its elements is common enough to be unrolled.
template <class Access>
QCCL_KERNEL void for_each_unit(const std::byte* address, unsigned bytes, const Access& access) {
  if (bytes == vector_bytes && is_aligned(address, 4)) {
    QCCL_UNROLLED
    for (unsigned i = 0; i < vector_bytes; i += 4) access(i, Unit<4>{});
  } else if (bytes == vector_bytes && is_aligned(address, 2)) {
    QCCL_UNROLLED
    for (unsigned i = 0; i < vector_bytes; i += 2) access(i, Unit<2>{});
  } else {
    QCCL_ROLLED
    for (unsigned i = 0; i < bytes; ++i) access(i, Unit<1>{});
  }
}

/// The bytes, followed by zeros.
QCCL_COLD Vector load_ragged(const std::byte* from, unsigned bytes) {
  Vector result{};
  for_each_unit(from, bytes, [&](unsigned i, auto unit) {
    Word word;
    load<decltype(unit)::value>(from + i, &word);
    const std::uint64_t placed = std::uint64_t{word} << i % 8 * 8;
    result.low |= i < 8 ? placed : 0;
    result.high |= i < 8 ? 0 : placed;
  });
  return result;
}

QCCL_COLD void store_ragged(Vector from, std::byte* to, unsigned bytes) {
  for_each_unit(to, bytes, [&](unsigned i, auto unit) {
    const auto word = static_cast<Word>((i < 8 ? from.low : from.high) >> i % 8 * 8);
    store<decltype(unit)::value>(&word, to + i);
  });
}

}  // namespace qccl::detail::gpu
