#include "cuda/codec/runs.hpp"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

namespace qccl::detail::gpu {
namespace {

/// Measures how far operands have moved from one step to the next.
class Distances {
 public:
  /// Null if the steps differ in more than strides can say.
  static std::optional<Strides> between(const FusedStep& a, const FusedStep& b) {
    const auto shape = [](const FusedStep& step) {
      const HostTerms host = step.host.value_or(HostTerms{});
      return std::tuple(step.count, step.terms.size(), step.divisor, step.weight,
                        step.host.has_value(), host.others.size(), host.own);
    };
    if (shape(a) != shape(b)) return std::nullopt;

    Distances d;
    std::optional<std::int32_t> input, encoded, stored, residual, terms, host;
    d.add(encoded, a.encoded, b.encoded);
    d.add(stored, a.stored, b.stored);
    d.add(residual, a.residual, b.residual);
    for (std::size_t t = 0; t < a.terms.size(); ++t) {
      d.even_ &= a.terms[t].encoded == b.terms[t].encoded;
      d.add(a.terms[t].encoded ? terms : input, a.terms[t].data, b.terms[t].data);
    }
    for (std::size_t t = 0; a.host && b.host && t < a.host->others.size(); ++t) {
      d.add(host, a.host->others[t], b.host->others[t]);
    }
    // A run's terms are all aligned, or all not.
    if (!d.even_ || terms.value_or(0) % vector_bytes != 0) return std::nullopt;
    return Strides{input.value_or(0),    encoded.value_or(0), stored.value_or(0),
                   residual.value_or(0), terms.value_or(0),   host.value_or(0)};
  }

 private:
  void add(std::optional<std::int32_t>& stride, const void* from, const void* to) {
    const auto distance = static_cast<std::intptr_t>(reinterpret_cast<std::uintptr_t>(to) -
                                                     reinterpret_cast<std::uintptr_t>(from));
    even_ &= (from == nullptr) == (to == nullptr) && std::in_range<std::int32_t>(distance) &&
             stride.value_or(distance) == distance;
    stride = static_cast<std::int32_t>(distance);
  }

  bool even_ = true;
};

}  // namespace

StepRun run_of(std::span<const FusedStep> steps, std::size_t most) {
  StepRun run;
  for (; run.steps < std::min(steps.size(), most); ++run.steps) {
    const std::optional<Strides> strides =
        Distances::between(steps[run.steps - 1], steps[run.steps]);
    if (!strides || (run.steps > 1 && *strides != run.strides)) break;
    run.strides = *strides;
  }
  return run;
}

}  // namespace qccl::detail::gpu
