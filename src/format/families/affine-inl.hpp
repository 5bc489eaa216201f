// Unsigned integers with a zero point, spread evenly from a block's least value to its greatest.
//
// Layout: a code has any width up to 8 bits. The header is the fp32 scale, whose low byte is given
// over to the zero point, so that it is no larger than a symmetric format's.
//
// Trade-off: no code is wasted on a side of zero that the block does not reach, which matters more
// the fewer codes there are. In return, the encoder must find two extremes instead of one.

template <Encoding encoding>
struct Rules<encoding, Family::affine> : Constants<encoding> {
  using Row = Constants<encoding>;
  static constexpr float top = Row::largest_code;
  static_assert(Row::scaled && Row::code_bits <= 8 && top == (1U << Row::code_bits) - 1);

  static constexpr bool is_signed = false;
  static constexpr bool two_sided = true;

  QCCL_INLINE static Calibration calibrate(Int below, Int above) {
    const Float half = splat(0.5F);  // The whole range could overflow.
    const Int step = scale_for(from_bits(below) * half + from_bits(above) * half, top / 2);
    // The 16 spare ulps outweigh every rounding error, so the range spans less than all the codes.
    const auto [scale, inverse] = with_scale((step + splat(16 + 0xFF)) & splat(~0xFF));
    return {nearest(from_bits(below) * inverse, scale), inverse};
  }

  QCCL_INLINE static Float scale_of(Int header) { return from_bits(header & splat(~0xFF)); }

  QCCL_INLINE static Int zero_point_of(Int header) { return header & splat(0xFF); }

  QCCL_INLINE static Int quantize(Float x, Calibration block) {
    return nearest(x * block.inverse, zero_point_of(block.header));
  }

  QCCL_INLINE static Float dequantize(Int code, Int header) {
    return to_float(code - zero_point_of(header)) * scale_of(header);
  }
};
