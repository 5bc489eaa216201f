// The arithmetic of the lossy formats, as docs/formats.md states it. See constants.hpp for how this
// file is included.

/// What the encoder needs to know of a block.
struct Calibration {
  Int header;
  Float inverse;  ///< The reciprocal of the scale. It is finite even if the block is not.
};

/// For a block whose header is just its scale, given as bits.
QCCL_INLINE Calibration with_scale(Int scale) { return {scale, splat(1.0F) / from_bits(scale)}; }

/// The bits of the scale that divides `range` into so many steps.
QCCL_INLINE Int scale_for(Float range, float steps) {
  return max(bits(range / splat(steps)), splat(least_scale_bits));
}

/// A format's arithmetic. Each family defines it in a file of its own, and there is no default.
/// A definition has the format's Constants, and:
///
///     is_signed                    Whether a code is a two's complement integer.
///     two_sided                    Whether a block's extremes on both sides of zero matter.
///     quantize(x, calibration)     The code of a value.
///     dequantize(code, header)     The value of a code, before it is saturated.
///
/// If the format is `scaled`, it also has:
///
///     calibrate(below, above)      As calibrate_block, for finite blocks.
///     scale_of(header)             The scale, which is at most the header read as a float.
template <Encoding encoding, Family = Constants<encoding>::family>
struct Rules;

#include "format/families/affine-inl.hpp"
#include "format/families/bfloat-inl.hpp"
#include "format/families/e4m3-inl.hpp"
#include "format/families/half-inl.hpp"
#include "format/families/symmetric-inl.hpp"

/// Calibrates blocks from the magnitude_bits of their extremes on each side of zero. No value of a
/// block needs clamping afterwards. A block that is not finite gets the header nan_bits.
template <Encoding encoding>
QCCL_INLINE Calibration calibrate_block(Int below, Int above) {
  const Int finite = splat(infinity_bits - 1);
  const auto spoiled = max(below, above) > finite;
  const Calibration block = Rules<encoding>::calibrate(min(below, finite), min(above, finite));
  return {select(spoiled, splat(nan_bits), block.header), block.inverse};
}

/// What a decoded value becomes in a dtype that ends at `limit`. Only a format with no scale can
/// encode an infinity: in a `scaled` one, that is a product that overflowed.
QCCL_INLINE Float limit_decoded(bool scaled, Float x, Float limit) {
  return canonical(scaled ? saturate(x, limit) : saturate_finite(x, limit));
}

/// What a format's largest_error is a multiple of, for a value that it has decoded.
template <Encoding encoding>
QCCL_INLINE Float error_unit([[maybe_unused]] Float decoded, [[maybe_unused]] Int header) {
  if constexpr (Rules<encoding>::scaled) {
    return Rules<encoding>::scale_of(header);
  } else {
    return magnitude(decoded);
  }
}

/// An input plus its residual, which cannot make a finite input overflow.
QCCL_INLINE Float add_residual(Float x, Float residual, Float limit) {
  return saturate(x + residual, from_bits(max(magnitude_bits(x), bits(limit))));
}

/// The residual that encoding `x` leaves.
QCCL_INLINE Float residual_of(Float x, Float decoded, Float divisor) {
  return saturate((x - decoded) * divisor, splat(largest_of(DType::float32)));
}

/// A value times its equalizing gain. It is at most largest_equalized, unless the value is larger.
QCCL_INLINE Float equalized(Float x, Float gain) {
  return canonical(
      saturate(x * gain, from_bits(max(magnitude_bits(x), bits(splat(largest_equalized))))));
}

/// An equalized value in its own units again, and at most `limit` if it is finite.
QCCL_INLINE Float restored(Float x, Float scale, Float limit) {
  return canonical(saturate_finite(x * scale, limit));
}

/// Settles a result that was out of range, from the same sum with each term times `prescale`.
/// `tolerance`, also prescaled, is how far past `limit` the terms' encoding may have pushed it.
QCCL_INLINE Float rescue(Float scaled, Float tolerance, Float prescale, Float limit) {
  const Float scaled_limit = limit * prescale;
  const Float overflowed = scaled * from_bits(splat(infinity_bits));
  const Float kept = saturate(scaled, scaled_limit) / prescale;
  return canonical(select(magnitude(scaled) - scaled_limit < tolerance, kept, overflowed));
}
