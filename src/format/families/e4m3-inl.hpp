// 8-bit floats, scaled so that a block's largest magnitude gets the largest code.
//
// Layout: a code is an E4M3 float, with a sign, 4 bits of exponent and 3 of mantissa. The header is
// the fp32 scale.
//
// Trade-off: small values keep their relative precision beside an outlier, where 8-bit integers
// would round them to zero. The block's largest values have nine times the integers' error.

template <Encoding encoding>
struct Rules<encoding, Family::e4m3> : Constants<encoding> {
  using Row = Constants<encoding>;
  static_assert(Row::scaled && Row::low_bits == 8 && Row::code_bits == 8 &&
                Row::largest_code == 448);

  static constexpr bool is_signed = false;
  static constexpr bool two_sided = false;

  QCCL_INLINE static Calibration calibrate(Int below, Int above) {
    return with_scale(scale_for(from_bits(max(below, above)), Row::largest_code));
  }

  QCCL_INLINE static Float scale_of(Int header) { return from_bits(header); }

  QCCL_INLINE static Int quantize(Float x, Calibration block) { return to_e4m3(x * block.inverse); }

  QCCL_INLINE static Float dequantize(Int code, Int header) {
    return from_e4m3(code) * scale_of(header);
  }
};
