// The exact reduction of floats, in fp32 or fp64 lanes. See constants.hpp for how this file is
// included.

/// Keeps a NaN, and puts -0 below +0.
template <class V>
QCCL_INLINE V minimum(V a, V b) {
  return select(a < b, a, select(b < a, b, or_bits(a, b)));
}

template <Op op, class V>
QCCL_INLINE V combine_floats(V a, V b) {
  if constexpr (op == Op::min) {
    return minimum(a, b);
  } else if constexpr (op == Op::max) {
    return negate(minimum(negate(a), negate(b)));
  } else if constexpr (op == Op::product) {
    return a * b;
  } else {
    return a + b;
  }
}

/// The average of terms whose sum may overflow.
template <class Terms>
QCCL_INLINE auto prescaled_average(const Terms& terms, std::size_t count) {
  auto sum = terms[0];
  const auto prescale = splat_like(sum, prescale_for(count));
  auto largest = magnitude(sum);
  sum = sum * prescale;
  for (std::size_t i = 1; i < count; ++i) {
    largest = combine_floats<Op::max>(largest, magnitude(terms[i]));
    sum = sum + terms[i] * prescale;
  }
  // Rounding must not lift the average above its largest term, which may be the last finite value.
  return saturate(sum / splat_like(sum, static_cast<double>(count)) / prescale, largest);
}

/// Reduces terms[0] to terms[count - 1] in order.
template <Op op, class Terms>
QCCL_INLINE auto reduce_floats(const Terms& terms, std::size_t count) {
  auto result = terms[0];
  for (std::size_t i = 1; i < count; ++i) result = combine_floats<op>(result, terms[i]);
  if constexpr (op == Op::avg) {
    result = result / splat_like(result, static_cast<double>(count));
    if (!all(is_finite(result))) [[unlikely]] {
      result = select(is_finite(result), result, prescaled_average(terms, count));
    }
  }
  return canonical(result);
}
