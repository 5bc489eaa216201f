// Signed integers, spread evenly on both sides of zero up to a block's largest magnitude.
//
// Layout: a code is in two's complement, and the most negative one is not used. The header is the
// fp32 scale.
//
// Trade-off: it is the quickest family to encode and decode. A block that lies on one side of zero
// uses only half of the codes.

template <Encoding encoding>
struct Rules<encoding, Family::symmetric> : Constants<encoding> {
  using Row = Constants<encoding>;
  static_assert(Row::scaled && Row::largest_code == (1U << (Row::code_bits - 1)) - 1);

  static constexpr bool is_signed = true;
  static constexpr bool two_sided = false;

  QCCL_INLINE static Calibration calibrate(Int below, Int above) {
    return with_scale(scale_for(from_bits(max(below, above)), Row::largest_code));
  }

  QCCL_INLINE static Float scale_of(Int header) { return from_bits(header); }

  QCCL_INLINE static Int quantize(Float x, Calibration block) {
    return nearest(x * block.inverse, splat(0));
  }

  QCCL_INLINE static Float dequantize(Int code, Int header) {
    return to_float(code) * scale_of(header);
  }
};
