#pragma once

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "cuda/codec/arguments.hpp"
#include "format/scalar.hpp"

// The GPU instructions that the kernels use, each beside what it does in plain C++. All the other
// code of a kernel is the same on a GPU and in the host's emulation.

#ifdef __CUDACC__
#define QCCL_KERNEL QCCL_INLINE
#define QCCL_COLD inline __host__ __device__ __noinline__
#else
#define QCCL_KERNEL inline  // The emulation is quicker to build if the compiler decides.
#define QCCL_COLD inline
#endif

namespace qccl::detail::gpu {

using scalar::bits;
using scalar::from_bits;
using scalar::Int;

using Word = std::uint32_t;

QCCL_KERNEL bool is_aligned(const void* address, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

/// A GPU faults on an access that is not aligned to its size, so the emulation does too.
QCCL_KERNEL void expect_global(const void* address, [[maybe_unused]] int bytes) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(address));
#else
  if (is_aligned(address, bytes)) return;
  std::fprintf(stderr, "qccl: a kernel accessed %d bytes at %p\n", bytes, address);
  std::abort();
#endif
}

/// One load of 1, 2, 4, 8 or 16 bytes, into as many words as they need.
template <int bytes>
QCCL_KERNEL void load(const std::byte* from, Word* to) {
  expect_global(from, bytes);
#ifdef __CUDA_ARCH__
  if constexpr (bytes == 16) {
    const uint4 v = *reinterpret_cast<const uint4*>(from);
    to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w;
  } else if constexpr (bytes == 8) {
    const uint2 v = *reinterpret_cast<const uint2*>(from);
    to[0] = v.x, to[1] = v.y;
  } else {
    using Narrow = std::conditional_t<bytes == 2, std::uint16_t, std::uint8_t>;
    *to = *reinterpret_cast<const std::conditional_t<bytes == 4, Word, Narrow>*>(from);
  }
#else
  *to = 0;
  std::memcpy(to, from, bytes);
#endif
}

template <int bytes>
QCCL_KERNEL void store(const Word* from, std::byte* to) {
  expect_global(to, bytes);
#ifdef __CUDA_ARCH__
  if constexpr (bytes == 16) {
    *reinterpret_cast<uint4*>(to) = {from[0], from[1], from[2], from[3]};
  } else if constexpr (bytes == 8) {
    *reinterpret_cast<uint2*>(to) = {from[0], from[1]};
  } else {
    using Narrow = std::conditional_t<bytes == 2, std::uint16_t, std::uint8_t>;
    *reinterpret_cast<std::conditional_t<bytes == 4, Word, Narrow>*>(to) = *from;
  }
#else
  std::memcpy(to, from, bytes);
#endif
}

/// Hides where a value came from. nvcc would otherwise compute it again at each use, to save a
/// register.
QCCL_KERNEL void keep_in_register([[maybe_unused]] std::size_t& value) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(value));
#endif
}

/// Each hexadecimal digit of `choice` picks a byte: 0 to 3 of `low`, or 4 to 7 of `high`.
QCCL_KERNEL Word permute(Word low, Word high, unsigned choice) {
#ifdef __CUDA_ARCH__
  return __byte_perm(low, high, choice);
#else
  const std::uint64_t both = std::uint64_t{high} << 32 | low;
  const auto pick = [&](int i) { return (both >> 8 * (choice >> 4 * i & 7) & 0xFF) << 8 * i; };
  return static_cast<Word>(pick(0) | pick(1) | pick(2) | pick(3));
#endif
}

/// The two halves of a word. Every half is a float, so this is from_half but for a NaN's bits.
QCCL_KERNEL void widen_halves(Word pair, float& low, float& high) {
#ifdef __CUDA_ARCH__
  asm("{.reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
      : "=f"(low), "=f"(high)
      : "r"(pair));
#else
  const auto widen = [](Word code) {
    const float x = scalar::from_half(static_cast<Int>(code));
    return scalar::is_nan(x) ? from_bits(~sign_bit) : x;
  };
  low = widen(pair & 0xFFFF);
  high = widen(pair >> 16);
#endif
}

/// Two fp16 or bf16 codes. The instructions round as IEEE 754 says, subnormals and overflow
/// included, so they are to_half and to_bfloat except that a NaN becomes 0x7FFF.
QCCL_KERNEL Word narrow_pair(DType dtype, float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  Word pair;
  if (dtype == DType::float16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  const auto narrow = [&](float x) -> Word {
    if (scalar::is_nan(x)) return 0x7FFF;
    return dtype == DType::float16 ? scalar::to_half(x) : scalar::to_bfloat(x);
  };
  return narrow(low) | narrow(high) << 16;
#endif
}

/// Raises `*to` to at least `value`, while other threads do likewise.
QCCL_KERNEL void raise(std::uint32_t* to, std::uint32_t value) {
#ifdef __CUDA_ARCH__
  // Atomics on one address queue up. A stale value from L1 is too low at worst, and spares most.
  if (__ldca(to) < value) atomicMax(to, value);
#else
  *to = std::max(*to, value);
#endif
}

}  // namespace qccl::detail::gpu
