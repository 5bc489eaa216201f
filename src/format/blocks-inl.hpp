// The arithmetic of the lossy formats, as docs/formats.md states it. See constants.hpp for how this
// file is included.

QCCL_INLINE Float scale_of(Encoding encoding, Int header) {
  return from_bits(is_affine(encoding) ? header & splat(~0xFF) : header);
}

QCCL_INLINE Int zero_point_of(Encoding encoding, Int header) {
  return is_affine(encoding) ? header & splat(0xFF) : splat(0);
}

/// What the encoder needs to know of a block.
struct Calibration {
  Int header;
  Float inverse;  ///< The reciprocal of the scale. It is finite even if the block is not.
};

/// Calibrates blocks from the magnitude_bits of their extremes on each side of zero. Only the
/// affine formats tell the two sides apart. No value of a block needs clamping afterwards.
template <Encoding encoding>
QCCL_INLINE Calibration calibrate(Int below, Int above) {
  const Int finite = splat(infinity_bits - 1);
  const auto spoiled = max(below, above) > finite;
  below = min(below, finite);
  above = min(above, finite);
  const Int least = splat(least_scale_bits);

  Int scale = least;
  if constexpr (encoding == Encoding::fp16) {
    // The carry takes the next power of two if the significand is above that of 65,504.
    const Int exponent = (max(below, above) + splat(0x1FFF)) & splat(infinity_bits);
    scale = max(exponent - splat(15 << 23), least);
  } else if constexpr (is_affine(encoding)) {
    const Float half = splat(0.5F);
    const Float half_range = from_bits(below) * half + from_bits(above) * half;
    const Int step = max(bits(half_range / splat(largest_code(encoding) / 2)), least);
    // The 16 spare ulps outweigh every rounding error, so the range spans less than all the codes.
    scale = (step + splat(16 + 0xFF)) & splat(~0xFF);
  } else {
    scale = max(bits(from_bits(max(below, above)) / splat(largest_code(encoding))), least);
  }

  const Float inverse = splat(1.0F) / from_bits(scale);
  const Int header = is_affine(encoding) ? nearest(from_bits(below) * inverse, scale) : scale;
  return {select(spoiled, splat(nan_bits), header), inverse};
}

/// The code of a value in an integer format.
template <Encoding encoding>
QCCL_INLINE Int quantize(Float x, Calibration block) {
  return nearest(x * block.inverse, zero_point_of(encoding, block.header));
}

/// The value of a code in an integer format, before it is saturated.
template <Encoding encoding>
QCCL_INLINE Float dequantize(Int code, Int header) {
  return to_float(code - zero_point_of(encoding, header)) * scale_of(encoding, header);
}

/// What a decoded value becomes in a dtype that ends at `limit`. Only bf16 can encode an infinity:
/// elsewhere, one is a product that overflowed.
QCCL_INLINE Float limit_decoded(Encoding encoding, Float x, Float limit) {
  return canonical(encoding == Encoding::bf16 ? saturate_finite(x, limit) : saturate(x, limit));
}

/// An input plus its residual, which cannot make a finite input overflow.
QCCL_INLINE Float add_residual(Float x, Float residual, Float limit) {
  return saturate(x + residual, from_bits(max(magnitude_bits(x), bits(limit))));
}

/// The residual that encoding `x` leaves.
QCCL_INLINE Float residual_of(Float x, Float decoded, Float divisor) {
  return saturate((x - decoded) * divisor, splat(largest_of(DType::float32)));
}

/// Settles a result that was out of range, from the same sum with each term times `prescale`.
/// `tolerance`, also prescaled, is how far past `limit` the terms' encoding may have pushed it.
QCCL_INLINE Float rescue(Float scaled, Float tolerance, Float prescale, Float limit) {
  const Float scaled_limit = limit * prescale;
  const Float overflowed = scaled * from_bits(splat(infinity_bits));
  const Float kept = saturate(scaled, scaled_limit) / prescale;
  return canonical(select(magnitude(scaled) - scaled_limit < tolerance, kept, overflowed));
}
