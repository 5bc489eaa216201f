#pragma once

#include <climits>

#include "cuda/codec/wire.hpp"

// The kernels of Codec::fuse.
namespace qccl::detail::gpu {

/// The operands of a thread's step.
struct Conversion {
  QCCL_KERNEL static Conversion of(const ConvertArguments& call, Thread thread) {
    const auto step = call.steps[thread.step];
    const ConvertArguments::Run& run = step.run;
    return {step.at(run.from, run.from_stride), step.at(run.to, run.to_stride), run.count};
  }

  const std::byte* from;
  std::byte* to;
  std::size_t count;
};

/// Steps that only encode their input.
template <Encoding encoding, DType dtype>
struct Encode {
  using Arguments = ConvertArguments;
  static constexpr int occupancy = 6;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& lanes) {
    const auto [from, to, count] = Conversion::of(call, thread);
    const Span span(thread, call.shift);
    if (span.first >= count) return;
    auto slice = span.slice<piece_for<encoding, dtype>>();
    const auto x = load_values(dtype, slice, from, count);
    Extremes extremes = extremes_of(x);
    if constexpr (Rules<encoding>::scaled) {
      extremes = share<Rules<encoding>::two_sided>(extremes, span, lanes);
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
    const auto [from, to, count] = Conversion::of(call, thread);
    const Span span(thread, call.shift);
    if (span.first >= count) return;
    auto slice = span.slice<piece_for<encoding, dtype>>();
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
  QCCL_KERNEL Summation(const FuseArguments& call, FuseArguments::Step step, Planes planes)
      : call_(call),
        step_(step),
        run_(step.run),
        planes_(planes),
        limit_(largest_of(call.dtypes.output)) {}

  /// Returns false, and a wrong sum, if a term may need saturating. Terms must be aligned.
  template <class S>
  QCCL_KERNEL bool quickly(S slice, Values<S>& sum) const {
    Values<S> own{};
    if (run_.input != nullptr) own = input(slice);
    fill(sum, -0.0F);  // Adding to it changes nothing, not even a zero's sign.
    const unsigned pause = std::min(run_.input_at, run_.last);
    bool within = true;
    QCCL_ROLLED
    for (unsigned next = run_.first;;) {
      if (next == run_.input_at) for_each(sum, [&](int k) { sum[k] += own[k]; });
      if (next == run_.last) break;
      const unsigned end = next < pause ? pause : run_.last;
      const int size = scalar::min(static_cast<Int>(end - next), in_flight);
      // A short batch loads its last term again, which costs less than a branch between loads.
      std::array<const std::byte*, in_flight> sources;
      for_each(sources, [&](int t) { sources[t] = term_at(next + scalar::min(t, size - 1)); });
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
    divide(sum, run_.divisor);
    return within;
  }

  /// Right for any values at any alignment. A result is in range, or is Inf or the canonical NaN.
  template <class S>
  QCCL_KERNEL Values<S> carefully(S slice) const {
    const unsigned count = run_.last - run_.first + (run_.input != nullptr ? 1 : 0);
    const float prescale = prescale_for(count);
    Values<S> sum;
    Values<S> scaled{};
    Values<S> tolerance;
    fill(sum, -0.0F);
    // An average of values in range is in range, whatever the rounding says.
    fill(tolerance,
         run_.averages ? from_bits(infinity_bits) : last_half_ulp(call_.dtypes.output) * prescale);
    QCCL_ROLLED
    for (unsigned t = run_.first; t < run_.first + count; ++t) {
      Values<S> x;
      if (t == run_.input_at) {
        x = input(slice);
      } else {
        Encoded<encoding, S> term;
        term.template load<false>(slice, term_at(t < run_.input_at ? t : t - 1), planes_);
        term.decode(limit_, x);
        for_each(x, [&](int k) {
          tolerance[k] +=
              Rules<encoding>::largest_error * prescale / run_.weight * term.error_unit(x[k]);
        });
      }
      for_each(x, [&](int k) {
        sum[k] += x[k];
        scaled[k] += x[k] * prescale;
      });
    }
    for_each(sum, [&](int k) {
      sum[k] /= run_.divisor;
      if (scalar::magnitude(sum[k]) <= limit_) return;
      sum[k] = scalar::rescue(scaled[k] / run_.divisor, tolerance[k], prescale, limit_);
    });
    return sum;
  }

 private:
  /// How many terms are loaded before the first is used: as many as fit the registers.
  static constexpr int in_flight =
      Rules<encoding>::code_bits > 8 || Rules<encoding>::high_bits != 0 ? 2 : 4;

  QCCL_KERNEL const std::byte* term_at(unsigned t) const {
    return step_.at(call_.terms[t], run_.strides.terms);
  }

  /// As Weigh has it.
  template <class S>
  QCCL_KERNEL Values<S> host_sum(S slice, const std::byte* own) const {
    Values<S> sum;
    fill(sum, -0.0F);
    QCCL_ROLLED
    for (unsigned t = run_.last; t <= run_.end; ++t) {
      const std::byte* const term =
          t == run_.own_at ? own
                           : step_.at(call_.terms[t < run_.own_at ? t : t - 1], run_.strides.host);
      add_weighed(sum, load_values(call_.dtypes.input, slice, term, run_.count), run_.weight);
    }
    return sum;
  }

  template <class S>
  QCCL_KERNEL Values<S> input(S slice) const {
    const std::byte* const own = step_.at(run_.input, run_.strides.input);
    const DType dtype = run_.weight == 1 ? call_.dtypes.input : DType::float32;
    Values<S> x =
        run_.own_at != UINT_MAX ? host_sum(slice, own) : load_values(dtype, slice, own, run_.count);
    if (run_.residual == nullptr) return x;
    const Values<S> carried = load_values(
        DType::float32, slice, step_.at(run_.residual, run_.strides.residual), run_.count);
    for_each(x, [&](int k) {
      x[k] = scalar::add_residual(x[k], carried[k] * run_.weight, largest_of(dtype));
    });
    return x;
  }

  const FuseArguments& call_;
  FuseArguments::Step step_;
  const FuseArguments::Run& run_;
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
    const Arguments::Step step = call.steps[thread.step];
    const Arguments::Run& run = step.run;
    const Span span(thread, call.shift);
    if (span.first >= run.count) return;
    auto slice = span.slice<common_piece>();
    using S = decltype(slice);
    Planes planes = Planes::of<encoding>(run.count, call.shift, span.first);
    keep_in_register(slice.first);
    keep_in_register(planes.header);
    const float limit = largest_of(call.dtypes.output);

    const Summation<encoding> sum(call, step, planes);
    Values<S> x{};
    const bool summed = run.aligned && sum.quickly(slice, x);
    Extremes extremes = extremes_of(x);
    if (!summed || extremes.largest() > bits(limit)) [[unlikely]] {
      update_in_loop<4>(x, [&](int k, auto& quad) { quad = sum.carefully(slice.quad(k)); });
      extremes = extremes_of(x);
    }
    extremes = share<Rules<encoding>::two_sided>(extremes, span, lanes);
    const bool spoiled = extremes.largest() >= infinity_bits;
    const bool feeds_back = run.input != nullptr && run.residual != nullptr;

    Values<S> kept = x;
    if (run.encoded != nullptr) {
      Encoded<encoding, S> result(x, extremes);
      result.template store<false>(slice, step.at(run.encoded, run.strides.encoded), planes,
                                   span.lane == 0);
      if (run.stored != nullptr || feeds_back) result.decode(limit, kept);
    }
    if (run.stored != nullptr)
      store_values(call.dtypes.output, kept, !spoiled, slice,
                   step.at(run.stored, run.strides.stored), run.count);
    if (feeds_back || (spoiled && run.residual != nullptr)) {
      if (spoiled || run.encoded == nullptr) {
        fill(x, 0.0F);
      } else {
        for_each(
            x, [&](int k) { x[k] = scalar::residual_of(x[k], kept[k], run.divisor / run.weight); });
      }
      store_values(DType::float32, x, true, slice, step.at(run.residual, run.strides.residual),
                   run.count);
    }
  }
};

}  // namespace qccl::detail::gpu
