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

/// Turns E2M1 codes, one a byte, into the E5M2 codes of their values over `e2m1_over_e5m2`.
QCCL_INLINE Int e2m1_as_e5m2(Int bytes) {
  return shift_left<1>(bytes & splat(0x07070707)) | shift_left<4>(bytes & splat(0x08080808));
}

QCCL_INLINE Float from_e8m0(Int code) {
  // The least is subnormal, and the greatest is NaN. Both have the top bit of the mantissa.
  const Int top = splat(1 << 22);
  return from_bits(select(code == splat(0xFF), splat(nan_bits), max(shift_left<23>(code), top)));
}

/// The 8-bit scale of the MX or NVFP4 recipe, for a group whose largest value has the
/// magnitude_bits `furthest` and whose largest code is `highest`. It is NaN if none covers that.
QCCL_INLINE Int scale_code(Recipe recipe, Int furthest, Float highest, Float tensor_scale) {
  if (recipe == Recipe::mx) {
    const Int exponent = shift_right<23>(furthest) - shift_right<23>(bits(highest)) + splat(127);
    return select(furthest < splat(infinity_bits), max(exponent, splat(0)), splat(0xFF));
  }
  const Float ideal = from_bits(furthest) / highest / tensor_scale;
  // The upper limit is what the code of NaN would otherwise stand for.
  const Int bounded =
      min(max(magnitude_bits(ideal), bits(splat(least_normal_e4m3))), bits(splat(480.0F)));
  return round_magnitude<3, 7>(from_bits(bounded)) & splat(0x7F);
}

/// What a recipe multiplies values by, or what the float8 recipe divides them by, to have them in
/// units of their scale. A scale of zero makes them zero.
QCCL_INLINE Float factor_of(Recipe recipe, Float scale, Float tensor_scale) {
  const Float zero = splat(0.0F);
  if (recipe == Recipe::float8) {
    const Float divisor = scale * tensor_scale;
    return select(divisor == zero, from_bits(splat(infinity_bits)), divisor);
  }
  if (recipe == Recipe::mx) scale = from_bits(max(bits(scale), splat(least_scale_bits)));
  const Int smaller = min(magnitude_bits(scale), magnitude_bits(tensor_scale));
  return select(smaller == splat(0), zero, splat(1.0F) / tensor_scale / scale);
}

/// The code of at most 8 bits for a value in units of its scale, in the low bits of the lane.
template <DType dtype>
QCCL_INLINE Int narrow_code(Float steps, Int zero_point) {
  constexpr IntegerRange range = code_range(dtype);
  constexpr auto lowest = static_cast<std::int32_t>(range.lowest);
  constexpr auto highest = static_cast<std::int32_t>(range.highest);
  constexpr auto limit = static_cast<float>(is_float_code(dtype) ? highest : highest - lowest);
  const Float size = from_bits(min(magnitude_bits(steps), bits(splat(limit))));
  if constexpr (is_fp8(dtype)) {
    constexpr bool e4m3 = dtype == DType::float8_e4m3fn;
    const Int code = round_magnitude<(e4m3 ? 3 : 2), (e4m3 ? 7 : 15)>(size) & splat(0x7F);
    const Int sign = shift_right<24>(bits(steps)) & splat(0x80);
    return select(is_nan(steps), splat(e4m3 ? 0x7F : 0x7E), code | sign);
  } else if constexpr (dtype == DType::float4_e2m1fn) {
    const Int sign = shift_right<28>(bits(steps)) & splat(8);
    return select(is_nan(steps), splat(0), (round_magnitude<1, 1>(size) & splat(7)) | sign);
  } else {
    const Int code = nearest(copy_sign(size, steps), zero_point);
    return select(is_nan(steps), zero_point, min(max(code, splat(lowest)), splat(highest)));
  }
}
