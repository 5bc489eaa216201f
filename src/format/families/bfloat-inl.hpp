// bfloat16: the upper half of an fp32 value, rounded.
//
// Layout: a code is a bfloat16. That has fp32's range, so there is no scale and no header.
//
// Trade-off: each value travels on its own, so an outlier, a NaN or an infinity does not harm its
// neighbours. It has 3 bits less precision than a scaled half of almost the same size.

template <Encoding encoding>
struct Rules<encoding, Family::bfloat> : Constants<encoding> {
  using Row = Constants<encoding>;
  static_assert(!Row::scaled && Row::low_bits == 16 && Row::code_bits == 16 &&
                Row::largest_code == largest_of(DType::bfloat16));

  static constexpr bool is_signed = false;
  static constexpr bool two_sided = false;

  /// A finite value is at most largest_code in magnitude.
  QCCL_INLINE static Int quantize(Float x, Calibration /*block*/) { return to_bfloat(x); }

  QCCL_INLINE static Float dequantize(Int code, Int /*header*/) { return from_bfloat(code); }
};
