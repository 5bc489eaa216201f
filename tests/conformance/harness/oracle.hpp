#pragma once

// What the contract allows a result to be, worked out naively in float64.

#include <span>
#include <vector>

#include "harness/numbers.hpp"
#include "qccl/format.hpp"
#include "qccl/op.hpp"

namespace qccl::conformance {

/// A result must be within `slack` of `value`. With some slack, any non-finite result stands for a
/// non-finite value; with infinite slack, anything goes.
struct Allowed {
  double value;
  double slack = 0;
};

using Expected = std::vector<Allowed>;

/// One rank's share of a result.
struct Term {
  std::span<const double> values;
  bool quantized = false;
};

/// Values that travel unchanged.
Expected exactly(std::span<const double> values);

/// An exact reduction. SUM is C3's to the bit if `in_rank_order`.
Expected exact_reduction(DType dtype, Op op, const std::vector<Term>& terms, bool in_rank_order);

/// A lossy SUM or AVG, which is a lossy copy if there is one term.
Expected lossy_reduction(DType dtype, Op op, const std::vector<Term>& terms, Format format,
                         bool result_quantized);

/// Records a failure that names the first value not allowed.
void expect_values(const Values& actual, const Expected& expected);

inline void expect_values(const Values& actual, const Values& expected) {
  expect_values(actual, exactly(expected));
}

/// The largest magnitude.
double reach(std::span<const double> values);

}  // namespace qccl::conformance
