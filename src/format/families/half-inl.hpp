// IEEE halves, scaled by a power of two so that a block of any magnitude fits their narrow range.
//
// Layout: a code is a half. The header is the fp32 scale.
//
// Trade-off: it is the most precise family, and saves just under half of fp32's bytes. Scaling by a
// power of two is exact, so the values of an fp16 tensor survive it unchanged.

template <Encoding encoding>
struct Rules<encoding, Family::half> : Constants<encoding> {
  using Row = Constants<encoding>;
  static_assert(Row::scaled && Row::low_bits == 16 && Row::code_bits == 16 &&
                Row::largest_code == largest_of(DType::float16));

  static constexpr bool is_signed = false;
  static constexpr bool two_sided = false;

  QCCL_INLINE static Calibration calibrate(Int below, Int above) {
    // The carry takes the next power of two if the significand is above that of 65,504.
    const Int exponent = (max(below, above) + splat(0x1FFF)) & splat(infinity_bits);
    return with_scale(max(exponent - splat(15 << 23), splat(least_scale_bits)));
  }

  QCCL_INLINE static Float scale_of(Int header) { return from_bits(header); }

  QCCL_INLINE static Int quantize(Float x, Calibration block) { return to_half(x * block.inverse); }

  QCCL_INLINE static Float dequantize(Int code, Int header) {
    return from_half(code) * scale_of(header);
  }
};
