#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/reduce.cpp"
#include <hwy/foreach_target.h>

#include "codec/cpu.hpp"
#include "codec/elements-inl.hpp"
#include "codec/float_environment.hpp"
#include "codec/unaligned.hpp"
#include "codec/visit.hpp"
#include "format/integers.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {
namespace {

using Terms = std::span<const std::byte* const>;
using Reducer = void (*)(Terms terms, std::byte* to, std::size_t bytes);

/// The terms of a reduction at one offset, loaded on demand.
template <DType dtype, bool is_tail>
struct FloatTerms {
  static constexpr std::size_t width =
      dtype == DType::float64 ? sizeof(hn::Vec<hn::ScalableTag<double>>) : bytes_of(dtype, lanes);

  QCCL_INLINE auto operator[](std::size_t i) const {
    if constexpr (is_tail) {
      std::array<std::byte, width> padded{};
      std::memcpy(padded.data(), terms[i] + offset, bytes);
      return load<dtype>(padded.data());
    } else {
      return load<dtype>(terms[i] + offset);
    }
  }

  Terms terms;
  std::size_t offset;
  std::size_t bytes = width;
};

/// Writes `combine` of the terms' `bytes` of `dtype`, a vector at a time, as `result`.
template <DType dtype, DType result, class Combine>
QCCL_INLINE void map_floats(Terms terms, std::byte* to, std::size_t bytes, const Combine& combine) {
  constexpr std::size_t width = FloatTerms<dtype, false>::width;
  constexpr std::size_t growth = bytes_of(result) / bytes_of(dtype);
  std::size_t offset = 0;
  for (; bytes - offset >= width; offset += width) {
    store<result>(combine(FloatTerms<dtype, false>{terms, offset}), to + growth * offset);
  }
  if (offset == bytes) return;
  const FloatTerms<dtype, true> tail{terms, offset, (bytes - offset) % width};
  std::array<std::byte, growth * width> padded;
  store<result>(combine(tail), padded.data());
  std::memcpy(to + growth * offset, padded.data(), growth * tail.bytes);
}

template <Op op>
struct ByOp {
  QCCL_INLINE auto operator()(const auto& at) const {
    return reduce_floats<op>(at, at.terms.size());
  }
};

struct ByWeight {
  QCCL_INLINE Float operator()(const auto& at) const {
    Float sum = at[0] * splat(weight);
    for (std::size_t i = 1; i < at.terms.size(); ++i) sum = sum + at[i] * splat(weight);
    return canonical(sum);
  }

  float weight;
};

template <Op op, DType dtype>
void reduce_float_range(Terms terms, std::byte* to, std::size_t bytes) {
  map_floats<dtype, dtype>(terms, to, bytes, ByOp<op>{});
}

template <DType dtype>
void weigh_range(Terms terms, float weight, std::byte* to, std::size_t count) {
  map_floats<dtype, DType::float32>(terms, to, bytes_of(dtype, count), ByWeight{weight});
}

/// Highway lacks several integer products and every division, and compilers vectorize these loops.
template <class Rule, std::size_t count>
QCCL_INLINE void reduce_integers(Terms terms, std::size_t first, std::byte* to) {
  using T = typename Rule::Stored;
  std::array<typename Rule::Wide, count> results;
  HWY_UNROLL(1)
  for (std::size_t i = 0; i < count; ++i) results[i] = Rule::widen(read<T>(terms[0], first + i));
  for (const std::byte* term : terms.subspan(1)) {
    HWY_UNROLL(1)
    for (std::size_t i = 0; i < count; ++i) {
      results[i] = Rule::combine(results[i], Rule::widen(read<T>(term, first + i)));
    }
  }
  HWY_UNROLL(1)
  for (std::size_t i = 0; i < count; ++i) {
    const T result = Rule::finish(results[i], terms.size());
    std::memcpy(to + (first + i) * sizeof result, &result, sizeof result);
  }
}

template <class Rule>
void reduce_integer_range(Terms terms, std::byte* to, std::size_t bytes) {
  constexpr std::size_t element = sizeof(typename Rule::Stored);
  constexpr std::size_t group = 4 * cache_line / element;
  const std::size_t count = bytes / element;
  std::size_t first = 0;
  for (; count - first >= group; first += group) reduce_integers<Rule, group>(terms, first, to);
  for (; first < count; ++first) reduce_integers<Rule, 1>(terms, first, to);
}

/// Wrapping sums and products do not depend on the sign, so both signs share their code.
template <Op op, class T>
Reducer integer_reducer() {
  constexpr bool wraps = op == Op::sum || op == Op::product;
  return reduce_integer_range<
      IntegerRule<op, std::conditional_t<wraps, std::make_unsigned_t<T>, T>>>;
}

template <Op op>
Reducer reducer_for(DType dtype) {
  switch (dtype) {
    case DType::boolean:
      if (op == Op::avg) reject("AVG cannot reduce bool");
      return reduce_integer_range<BoolRule<op>>;
    case DType::int8:
      return integer_reducer<op, std::int8_t>();
    case DType::uint8:
      return integer_reducer<op, std::uint8_t>();
    case DType::int16:
      return integer_reducer<op, std::int16_t>();
    case DType::uint16:
      return integer_reducer<op, std::uint16_t>();
    case DType::int32:
      return integer_reducer<op, std::int32_t>();
    case DType::uint32:
      return integer_reducer<op, std::uint32_t>();
    case DType::int64:
      return integer_reducer<op, std::int64_t>();
    case DType::uint64:
      return integer_reducer<op, std::uint64_t>();
    default:
      return visit_among<DType::float32, DType::float64, DType::float16, DType::bfloat16,
                         DType::float8_e4m3fn, DType::float8_e5m2>(
          dtype, []<class D>(D) -> Reducer { return reduce_float_range<op, D::value>; });
  }
}

}  // namespace

void weigh_terms(DType dtype, Terms terms, float weight, std::byte* to, std::size_t count) {
  visit_compressible(dtype, []<class D>(D) { return weigh_range<D::value>; })(terms, weight, to,
                                                                              count);
}

Reducer make_reducer(DType dtype, Op op) {
  return visit_among<Op::sum, Op::avg, Op::min, Op::max, Op::product>(
      op, [=]<class O>(O) { return reducer_for<O::value>(dtype); });
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qccl::detail {

HWY_EXPORT(make_reducer);
HWY_EXPORT(weigh_terms);

void cpu::weigh(DType dtype, std::span<const std::byte* const> terms, float weight, std::byte* to,
                std::size_t count) {
  const DefaultFloatEnvironment environment;
  HWY_DYNAMIC_DISPATCH(weigh_terms)(dtype, terms, weight, to, count);
}

void cpu::reduce(DType dtype, Op op, std::span<const std::byte* const> terms, std::byte* to,
                 std::size_t count) {
  const DefaultFloatEnvironment environment;
  HWY_DYNAMIC_DISPATCH(make_reducer)(dtype, op)(terms, to, bytes_of(dtype, count));
}

}  // namespace qccl::detail
#endif
