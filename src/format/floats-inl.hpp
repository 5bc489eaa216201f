// Saturation, and conversions between fp32 and the narrower floats. A narrow float lies in the low
// bits of an Int lane, and every conversion rounds to nearest, ties to even. See constants.hpp for
// how this file is included.

/// Orders magnitudes as integers, with NaN above infinity.
QCCL_INLINE Int magnitude_bits(Float x) { return bits(x) & splat(~sign_bit); }

/// Replaces every NaN by the same one: hardware differs in which it passes on.
template <class V>
QCCL_INLINE V canonical(V x) {
  return select(is_nan(x), splat_like(x, std::numeric_limits<double>::quiet_NaN()), x);
}

/// Limits the magnitude of everything but NaN.
template <class V>
QCCL_INLINE V saturate(V x, V limit) {
  return select(magnitude(x) > limit, copy_sign(limit, x), x);
}

/// Limits the magnitude of finite values.
template <class V>
QCCL_INLINE V saturate_finite(V x, V limit) {
  return select(is_finite(x), saturate(x, limit), x);
}

/// The nearest integer to a value of magnitude below 2^22, plus `offset`.
QCCL_INLINE Int nearest(Float x, Int offset) {
  const Float magic = splat(0x1.8p23F);  // Its neighbours are 1 apart, so adding it rounds.
  return bits(x + magic) - (bits(magic) - offset);
}

/// Bits whose upper half is the nearest bfloat16. A NaN must be canonical.
QCCL_INLINE Int round_to_bfloat(Float x) {
  return bits(x) + splat(0x7FFF) + (shift_right<16>(bits(x)) & splat(1));
}

QCCL_INLINE Int to_bfloat(Float x) { return shift_right<16>(round_to_bfloat(canonical(x))); }

QCCL_INLINE Float from_bfloat(Int code) { return from_bits(shift_left<16>(code)); }

/// The code of a magnitude, in a float of `mantissa` bits and exponent `bias` that has room for it.
template <int mantissa, int bias>
QCCL_INLINE Int round_magnitude(Float x) {
  constexpr int dropped = 23 - mantissa;
  constexpr int least = 128 - bias;  // Subnormals are spaced as the values with this exponent.
  const Int exponent = max(bits(x) & splat(infinity_bits), splat(least << 23));
  // The magic number's neighbours are one code apart, so the sum's low bits are the significand.
  // It has `offset` in those bits, to rebias the exponent that is added to them.
  constexpr int offset = -((least + dropped) << mantissa) & ((32 << mantissa) - 1);
  const Float to_magic = from_bits(splat(((127 + dropped) << 23) + offset));
  const Int sum = bits(add_exact_product(from_bits(exponent), to_magic, x));
  return (sum + shift_right<dropped>(sum)) & splat((32 << mantissa) - 1);
}

/// Converts to a float of `width` bits. What is too large for it gets the code `overflow`.
template <int width, int mantissa, int bias, int overflow, int nan>
QCCL_INLINE Int to_minifloat(Float x) {
  const Float bounded = from_bits(min(magnitude_bits(x), bits(splat(0x1p16F))));
  const Int code = min(round_magnitude<mantissa, bias>(bounded), splat(overflow));
  const Int sign = shift_right<32 - width>(bits(x) & splat(sign_bit));
  return select(is_nan(x), splat(nan), select(code == splat(nan), code, code | sign));
}

QCCL_INLINE Int to_half(Float x) { return to_minifloat<16, 10, 15, 0x7C00, 0x7E00>(x); }

QCCL_INLINE Int to_e5m2(Float x) { return to_minifloat<8, 2, 15, 0x7C, 0x7E>(x); }

/// E4M3 has no infinity, so an overflow gives NaN.
QCCL_INLINE Int to_e4m3(Float x) { return to_minifloat<8, 3, 7, 0x7F, 0x7F>(x); }

QCCL_INLINE Float from_half(Int code) {
  const Int size = code & splat(0x7FFF);
  const Int rebias = select(size < splat(0x7C00), splat(112 << 23), splat(224 << 23));
  const Int subnormal = bits(to_float(size) * splat(0x1p-24F));
  const Int value = select(size < splat(0x400), subnormal, shift_left<13>(size) + rebias);
  return from_bits(value | shift_left<16>(code & splat(0x8000)));
}

QCCL_INLINE Float from_e5m2(Int code) { return from_half(shift_left<8>(code)); }

QCCL_INLINE Float from_e4m3(Int code) {
  // Read as a half, a code is 256 times too small, subnormals included.
  const Int size = code & splat(0x7F);
  const Float value = from_half(shift_left<7>(size) | shift_left<8>(code & splat(0x80)));
  return select(size == splat(0x7F), from_bits(splat(nan_bits)), value * splat(256.0F));
}
