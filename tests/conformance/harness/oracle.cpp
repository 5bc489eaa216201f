#include "harness/oracle.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "harness/check.hpp"

namespace qccl::conformance {
namespace {

double combine(Op op, double a, double b) {
  if (op == Op::sum || op == Op::avg) return a + b;
  if (op == Op::product) return a * b;
  if (std::isnan(a) || std::isnan(b)) return not_a_number;
  return op == Op::min ? std::min(a, b) : std::max(a, b);
}

bool allows(Allowed allowed, double actual) {
  if (std::fabs(actual - allowed.value) <= allowed.slack || allowed.slack == inf) return true;
  if (std::isfinite(allowed.value) || std::isfinite(actual)) return false;
  return allowed.slack > 0 || actual == allowed.value ||
         (std::isnan(actual) && std::isnan(allowed.value));
}

}  // namespace

double reach(std::span<const double> values) {
  double most = 0;
  for (const double value : values) most = std::max(most, std::fabs(value));
  return most;
}

Expected exactly(std::span<const double> values) {
  Expected expected(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) expected[i].value = values[i];
  return expected;
}

Expected exact_reduction(DType dtype, Op op, const std::vector<Term>& terms, bool in_rank_order) {
  const Limits limits = limits_of(dtype);
  const bool sums = op == Op::sum || op == Op::avg;
  const bool to_the_bit = !sums || (op == Op::sum && (in_rank_order || !limits.floating()));
  const bool in_fp32 = to_the_bit && is_compressible(dtype);
  Values result(terms[0].values.begin(), terms[0].values.end());
  for (const Term& term : std::span(terms).subspan(1)) {
    for (std::size_t i = 0; i < result.size(); ++i) {
      const double next = combine(op, result[i], term.values[i]);
      result[i] = in_fp32 ? static_cast<float>(next) : next;
    }
  }
  if (dtype == DType::boolean) {
    for (double& value : result) value = std::min(value, 1.0);
  }
  if (to_the_bit) return exactly(rounded(dtype, result));

  const auto ranks = static_cast<double>(terms.size());
  const double divisor = op == Op::avg ? ranks : 1;
  const double adding = in_rank_order && is_compressible(dtype) ? 0x1p-24 : limits.roundoff;
  Expected expected(result.size());
  for (std::size_t i = 0; i < result.size(); ++i) {
    double magnitudes = 0;
    for (const Term& term : terms) magnitudes += std::fabs(term.values[i]) / divisor;
    double value = result[i] / divisor;
    if (limits.floating() && std::fabs(value) > limits.highest * (1 + limits.roundoff))
      value *= inf;
    // An integer mean may be rounded either way, but not by a whole unit.
    const double storing = limits.floating()
                               ? std::fabs(value) * limits.roundoff + limits.tiniest / 2
                               : 1 - 0.5 / ranks;
    expected[i] = {value, std::isfinite(value) ? (ranks + 1) * adding * magnitudes + storing : 1};
  }
  return expected;
}

Expected lossy_reduction(DType dtype, Op op, const std::vector<Term>& terms, Format format,
                         bool result_quantized) {
  const Limits limits = limits_of(dtype);
  const auto ranks = static_cast<double>(terms.size());
  const double divisor = op == Op::avg ? ranks : 1;
  const double bound = error_bound(format);
  const std::size_t count = terms[0].values.size();
  const auto block = static_cast<std::size_t>(format.block);

  Expected expected(count);
  for (std::size_t first = 0; first < count; first += block) {
    const auto out = std::span(expected).subspan(first, std::min(block, count - first));
    double error = 0;
    for (const Term& term : terms) {
      const auto in = term.values.subspan(first, out.size());
      error += reach(in) * ((term.quantized ? bound : 0) + ranks * 0x1p-24) / divisor;
      for (std::size_t i = 0; i < out.size(); ++i) {
        out[i].value += in[i];
        out[i].slack += std::fabs(in[i]);
      }
    }
    double largest = 0;
    bool spoiled = false;
    for (Allowed& each : out) {
      each.value /= divisor;
      largest = std::max(largest, std::fabs(each.value));
      spoiled |= !(std::fabs(each.value) <= limits.highest);
    }
    const double summed = error;
    if (result_quantized) error += bound * (largest + error);

    for (Allowed& each : out) {
      const double size = std::fabs(each.value);
      if (spoiled) {
        // Both quantizations and the store may each pull a sum back within range.
        const bool overflows = size > (limits.highest + summed + bound * size) * 1.01;
        each = overflows || !std::isfinite(size) ? Allowed{inf, 1} : Allowed{0, inf};
      } else if (each.slack != 0) {  // What is zero on all ranks stays zero.
        each.slack = error + (size + error) * limits.roundoff + limits.tiniest / 2;
      }
    }
  }
  return expected;
}

void expect_values(const Values& actual, const Expected& expected) {
  if (!EXPECT(actual.size() == expected.size(), actual.size(), " and ", expected.size())) return;
  std::size_t wrong = 0;
  std::size_t first = 0;
  for (std::size_t i = actual.size(); i-- > 0;) {
    if (allows(expected[i], actual[i])) continue;
    ++wrong;
    first = i;
  }
  EXPECT(wrong == 0, wrong, " of ", actual.size(), "; value ", first, " is ", std::setprecision(10),
         actual[first], ", not ", expected[first].value, " within ", expected[first].slack);
}

}  // namespace qccl::conformance
