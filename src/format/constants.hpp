#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "format/layout.hpp"
#include "qccl/dtype.hpp"
#include "qccl/format.hpp"
#include "qccl/op.hpp"

// What the *-inl.hpp files of this directory need. Those files hold qccl's arithmetic, written
// against a few lane operations. They have no namespace or include guard: scalar.hpp includes them
// once for plain floats, and codec/lanes-inl.hpp once for each instruction set.

#ifdef __CUDACC__
#define QCCL_INLINE __host__ __device__ __forceinline__
#else
#define QCCL_INLINE [[gnu::always_inline]] inline
#endif

#ifdef __CUDA_ARCH__
#define QCCL_UNROLLED _Pragma("unroll")
#define QCCL_ROLLED _Pragma("unroll 1")
#else
#define QCCL_UNROLLED
#define QCCL_ROLLED
#endif

namespace qccl::detail {

inline constexpr std::int32_t sign_bit = std::numeric_limits<std::int32_t>::min();
/// Also the mask of a float's exponent.
inline constexpr std::int32_t infinity_bits = 0x7F800000;
/// The only NaN that qccl writes, and the header of a block that is not finite.
inline constexpr std::int32_t nan_bits = 0x7FC00000;
/// The least scale: the smallest normal float, whose reciprocal is finite.
inline constexpr std::int32_t least_scale_bits = 0x00800000;

/// The least scale of an equalized column or row, relative to its tensor's peak.
inline constexpr float least_equalizing_scale = 0x1p-32F;
/// Equalizing raises no value above this, so that their sums cannot overflow.
inline constexpr float largest_equalized = 0x1p100F;

/// The largest finite value of fp32, fp16 or bf16.
constexpr float largest_of(DType dtype) {
  if (dtype == DType::float16) return 65504.0F;
  return dtype == DType::bfloat16 ? 0x1.FEp127F : 0x1.FFFFFEp127F;
}

/// How far a value may pass largest_of(dtype) before it rounds to infinity.
constexpr float last_half_ulp(DType dtype) {
  if (dtype == DType::float16) return 16.0F;
  return dtype == DType::bfloat16 ? 0x1p119F : 0x1p103F;
}

/// A power of two by which `terms` finite values can be scaled so that their sum is finite.
constexpr float prescale_for(std::size_t terms) {
  float prescale = 0.5F;
  for (std::size_t room = 1; room < terms; room *= 2) prescale *= 0.5F;
  return prescale;
}

}  // namespace qccl::detail
