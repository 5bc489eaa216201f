#pragma once

#include "cuda/codec/wire.hpp"

// The kernels of Codec::fuse.
namespace qccl::detail::gpu {

/// Steps that only encode their input.
template <Encoding encoding, DType dtype>
struct Encode {
  using Arguments = ConvertArguments;
  static constexpr int occupancy = 6;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& lanes) {
    const auto [from, to, count] = call.steps[thread.step];
    const Span span(thread, call.shift);
    if (span.first >= count) return;
    auto slice = span.slice<piece_of(dtype)>();
    const auto x = load_values(dtype, slice, from, count);
    Extremes extremes = extremes_of(x);
    if constexpr (encoding != Encoding::bf16) {
      extremes = share<is_affine(encoding)>(extremes, span, lanes);
    }
    Encoded<encoding, decltype(slice)> result(x, extremes);
    result.template store<true>(slice, to, Planes::of<encoding>(count, call.shift, span.first),
                                span.lane == 0);
  }
};

/// Steps that only decode one term.
template <Encoding encoding, DType dtype>
struct Decode {
  using Arguments = ConvertArguments;
  static constexpr int occupancy = dtype == DType::float32 ? 5 : 6;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& /*lanes*/) {
    const auto [from, to, count] = call.steps[thread.step];
    const Span span(thread, call.shift);
    if (span.first >= count) return;
    auto slice = span.slice<piece_of(dtype)>();
    Encoded<encoding, decltype(slice)> term;
    term.template load<true>(slice, from, Planes::of<encoding>(count, call.shift, span.first));
    Values<decltype(slice)> x;
    const bool plain = term.decode(largest_of(dtype), x);
    store_values(dtype, x, plain, slice, to, count);
  }
};

/// The sum of a step's terms over its divisor.
template <Encoding encoding>
class Summation {
 public:
  QCCL_KERNEL Summation(const FuseArguments& call, const FuseArguments::Step& step, Planes planes)
      : call_(call), step_(step), planes_(planes), limit_(largest_of(call.dtype)) {}

  /// Returns false, and a wrong sum, if a term may need saturating. Terms must be aligned.
  template <class S>
  QCCL_KERNEL bool quickly(S slice, Values<S>& sum) const {
    Values<S> own{};
    if (step_.input != nullptr) own = input(slice);
    fill(sum, -0.0F);  // Adding to it changes nothing, not even a zero's sign.
    const unsigned pause = std::min(step_.input_at, step_.last);
    bool within = true;
    QCCL_ROLLED
    for (unsigned next = step_.first;;) {
      if (next == step_.input_at) for_each(sum, [&](int k) { sum[k] += own[k]; });
      if (next == step_.last) break;
      const unsigned end = next < pause ? pause : step_.last;
      const int size = scalar::min(static_cast<Int>(end - next), in_flight);
      // A short batch loads its last term again, which costs less than a branch between loads.
      std::array<const std::byte*, in_flight> sources;
      for_each(sources, [&](int t) { sources[t] = call_.terms[next + scalar::min(t, size - 1)]; });
      std::array<Encoded<encoding, S>, in_flight> terms;
      for_each(terms, [&](int t) { terms[t].template load<true>(slice, sources[t], planes_); });
      for_each(terms, [&](int t) {
        if (t >= size) return;
        const Values<S> x = terms[t].decode();
        within &= terms[t].within(x, limit_);
        for_each(sum, [&](int k) { sum[k] += x[k]; });
      });
      next += size;
    }
    divide(sum, step_.divisor);
    return within;
  }

  /// Right for any values at any alignment. A result is in range, or is Inf or the canonical NaN.
  template <class S>
  QCCL_KERNEL Values<S> carefully(S slice) const {
    const unsigned count = step_.last - step_.first + (step_.input != nullptr ? 1 : 0);
    const float prescale = prescale_for(count);
    Values<S> sum;
    Values<S> scaled{};
    Values<S> tolerance;
    fill(sum, -0.0F);
    // An average of values in range is in range, whatever the rounding says.
    fill(tolerance,
         step_.averages ? from_bits(infinity_bits) : last_half_ulp(call_.dtype) * prescale);
    QCCL_ROLLED
    for (unsigned t = step_.first; t < step_.first + count; ++t) {
      Values<S> x;
      if (t == step_.input_at) {
        x = input(slice);
      } else {
        Encoded<encoding, S> term;
        term.template load<false>(slice, call_.terms[t < step_.input_at ? t : t - 1], planes_);
        term.decode(limit_, x);
        for_each(x, [&](int k) {
          const float unit = encoding == Encoding::bf16 ? scalar::magnitude(x[k]) : term.scale();
          tolerance[k] += largest_error(encoding) * prescale / step_.weight * unit;
        });
      }
      for_each(x, [&](int k) {
        sum[k] += x[k];
        scaled[k] += x[k] * prescale;
      });
    }
    for_each(sum, [&](int k) {
      sum[k] /= step_.divisor;
      if (scalar::magnitude(sum[k]) <= limit_) return;
      sum[k] = scalar::rescue(scaled[k] / step_.divisor, tolerance[k], prescale, limit_);
    });
    return sum;
  }

 private:
  /// How many terms are loaded before the first is used: as many as fit the registers.
  static constexpr int in_flight = code_bits(encoding) == 16 || encoding == Encoding::int6 ? 2 : 4;

  template <class S>
  QCCL_KERNEL Values<S> input(S slice) const {
    const DType dtype = step_.weight == 1 ? call_.dtype : DType::float32;
    Values<S> x = load_values(dtype, slice, step_.input, step_.count);
    if (step_.residual == nullptr) return x;
    const Values<S> carried = load_values(DType::float32, slice, step_.residual, step_.count);
    for_each(x, [&](int k) {
      x[k] = scalar::add_residual(x[k], carried[k] * step_.weight, largest_of(dtype));
    });
    return x;
  }

  const FuseArguments& call_;
  const FuseArguments::Step& step_;
  Planes planes_;
  float limit_;
};

/// Any steps, on any dtype.
template <Encoding encoding>
struct Fuse {
  using Arguments = FuseArguments;
  static constexpr int occupancy = 3;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& lanes) {
    const Arguments::Step& step = call.steps[thread.step];
    const Span span(thread, call.shift);
    if (span.first >= step.count) return;
    auto slice = span.slice<common_piece>();
    using S = decltype(slice);
    Planes planes = Planes::of<encoding>(step.count, call.shift, span.first);
    keep_in_register(slice.first);
    keep_in_register(planes.header);
    const float limit = largest_of(call.dtype);

    const Summation<encoding> sum(call, step, planes);
    Values<S> x{};
    const bool summed = step.aligned && sum.quickly(slice, x);
    Extremes extremes = extremes_of(x);
    if (!summed || extremes.largest() > bits(limit)) [[unlikely]] {
      update_in_loop<4>(x, [&](int k, auto& quad) { quad = sum.carefully(slice.quad(k)); });
      extremes = extremes_of(x);
    }
    extremes = share<is_affine(encoding)>(extremes, span, lanes);
    const bool spoiled = extremes.largest() >= infinity_bits;
    const bool feeds_back = step.input != nullptr && step.residual != nullptr;

    Values<S> kept = x;
    if (step.encoded != nullptr) {
      Encoded<encoding, S> result(x, extremes);
      result.template store<false>(slice, step.encoded, planes, span.lane == 0);
      if (step.stored != nullptr || feeds_back) result.decode(limit, kept);
    }
    if (step.stored != nullptr)
      store_values(call.dtype, kept, !spoiled, slice, step.stored, step.count);
    if (feeds_back || (spoiled && step.residual != nullptr)) {
      if (spoiled || step.encoded == nullptr) {
        fill(x, 0.0F);
      } else {
        for_each(x, [&](int k) {
          x[k] = scalar::residual_of(x[k], kept[k], step.divisor / step.weight);
        });
      }
      store_values(DType::float32, x, true, slice, step.residual, step.count);
    }
  }
};

}  // namespace qccl::detail::gpu
