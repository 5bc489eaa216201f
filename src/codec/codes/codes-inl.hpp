// The arithmetic of a quantized tensor's elements, as docs/quantized.md states it. Like the files
// of src/format, it is written against lane operations and included once for each kind of lane.

/// An integer code minus its zero point, rounded once.
template <DType dtype>
QCCL_INLINE Float centered(Int code, Int zero_point) {
  if constexpr (dtype == DType::int32) {
    // The difference has 33 bits. Its two halves are exact as floats, so only their sum rounds.
    const Int sign = splat(sign_bit);
    const Int high = shift_right<16>(code ^ sign) - shift_right<16>(zero_point ^ sign);
    const Int low = (code & splat(0xFFFF)) - (zero_point & splat(0xFFFF));
    return to_float(high) * splat(0x1p16F) + to_float(low);
  } else {
    return to_float(code - zero_point);
  }
}

QCCL_INLINE Int signed_nibble(Int nibble) { return (nibble ^ splat(8)) - splat(8); }

/// The code of at most 8 bits for a value in units of its scale, in the low bits of the lane.
template <DType dtype>
QCCL_INLINE Int narrow_code(Float steps, Int zero_point) {
  constexpr IntegerRange range = code_range(dtype);
  constexpr auto lowest = static_cast<std::int32_t>(range.lowest);
  constexpr auto highest = static_cast<std::int32_t>(range.highest);
  constexpr auto limit = static_cast<float>(is_fp8(dtype) ? highest : highest - lowest);
  const Float size = from_bits(min(magnitude_bits(steps), bits(splat(limit))));
  if constexpr (is_fp8(dtype)) {
    constexpr bool e4m3 = dtype == DType::float8_e4m3fn;
    const Int code = round_magnitude<(e4m3 ? 3 : 2), (e4m3 ? 7 : 15)>(size) & splat(0x7F);
    const Int sign = shift_right<24>(bits(steps)) & splat(0x80);
    return select(is_nan(steps), splat(e4m3 ? 0x7F : 0x7E), code | sign);
  } else {
    const Int code = nearest(copy_sign(size, steps), zero_point);
    return select(is_nan(steps), zero_point, min(max(code, splat(lowest)), splat(highest)));
  }
}
