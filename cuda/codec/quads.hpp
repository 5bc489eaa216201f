#pragma once

#include "cuda/codec/machine.hpp"

// Four codes at a time, as the bytes of a word. Packed into fewer bits, they are in the low bits of
// a word whose others do not matter. The first code is always lowest.
namespace qccl::detail::gpu {

/// The low bytes of four codes.
QCCL_KERNEL Word to_bytes(Int a, Int b, Int c, Int d) {
  return permute(permute(a, b, 0x40), permute(c, d, 0x40), 0x5410);
}

/// Writes each of four unsigned bytes minus `zero`, which is below 2^22 in magnitude. It equals
/// to_float(byte - zero), whose instruction has an eighth of an addition's throughput.
QCCL_KERNEL void center_bytes(Word bytes, Int zero, float* to) {
  const auto magic = static_cast<Word>(bits(0x1.8p23F));  // Its neighbours are 1 apart.
  const auto origin = std::bit_cast<float>(magic + static_cast<Word>(zero));
  QCCL_UNROLLED
  for (int i = 0; i < 4; ++i)
    to[i] = std::bit_cast<float>(permute(bytes, magic, 0x7650 + i)) - origin;
}

/// Writes the values of four E5M2 codes, or 1/256 of those of four E4M3 codes that are not NaN.
/// That is how they read as halves.
template <bool e4m3>
QCCL_KERNEL void widen_fp8(Word bytes, float* to) {
  const auto halves = [](Word odd) {
    return e4m3 ? (odd & 0x80008000) | (odd >> 1 & 0x3F803F80) : odd & 0xFF00FF00;
  };
  widen_halves(halves(bytes << 8), to[0], to[2]);
  widen_halves(halves(bytes), to[1], to[3]);
}

/// The E4M3 codes of four values that round to at most 448.
QCCL_KERNEL Word narrow_e4m3(const float* x) {
  const auto size = [&](int i) { return scalar::round_magnitude<3, 7>(scalar::magnitude(x[i])); };
  const Word signs =
      permute(permute(bits(x[0]), bits(x[1]), 0x73), permute(bits(x[2]), bits(x[3]), 0x73), 0x5410);
  return (to_bytes(size(0), size(1), size(2), size(3)) & 0x7F7F7F7F) | (signs & 0x80808080);
}

/// Packs, and unpacks, the field of `width` bits that starts at bit `shift` of each byte. The other
/// bits of an unpacked byte are zero. A width with no definition here does not compile.
template <int width, int shift = 0>
struct Field;

template <>
struct Field<8> {
  QCCL_KERNEL static Word pack(Word bytes) { return bytes; }
  QCCL_KERNEL static Word unpack(Word packed) { return packed; }
};

template <>
struct Field<4> {
  QCCL_KERNEL static Word pack(Word bytes) {
    return permute((bytes & 0x0F0F0F0F) | (bytes >> 4 & 0xF0F0F0F0), 0, 0x20);
  }
  QCCL_KERNEL static Word unpack(Word packed) {
    return permute(packed, packed >> 4, 0x5140) & 0x0F0F0F0F;
  }
};

template <int shift>
struct Field<2, shift> {
  static constexpr Word mask = 0x03030303U << shift;

  /// The product adds up shifted copies, which meet in its top byte.
  QCCL_KERNEL static Word pack(Word bytes) { return (bytes & mask) * (0x01041040U >> shift) >> 24; }
  QCCL_KERNEL static Word unpack(Word packed) {
    return ((packed & 0x33) * (0x1001U << shift) + (packed & 0xCC) * (0x40040U << shift)) & mask;
  }
};

template <int shift>
struct Field<1, shift> {
  static constexpr Word mask = 0x01010101U << shift;

  QCCL_KERNEL static Word pack(Word bytes) { return ((bytes & mask) >> shift) * 0x01020408 >> 24; }
  QCCL_KERNEL static Word unpack(Word packed) {
    return (packed & 0xF) * (0x204081U << shift) & mask;
  }
};

}  // namespace qccl::detail::gpu
