#include "reference.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "elements.hpp"

namespace qccl::perf {
namespace {

// The formats' bounds hold for blocks from this magnitude up.
constexpr double least_magnitude = 1e-30;

double combine(Op op, double a, double b) {
  switch (op) {
    case Op::min:
      return std::min(a, b);
    case Op::max:
      return std::max(a, b);
    case Op::product:
      return a * b;
    default:
      return a + b;
  }
}

// For each element of a repeating row, the largest magnitude in any block that may contain it.
// That leaves qccl free to choose where its blocks start.
std::vector<double> largest_nearby(const std::vector<double>& row, std::size_t block) {
  const std::size_t reach = block - 1;
  std::vector<double> largest(row.size() + 2 * reach);
  std::size_t from = (row.size() - reach % row.size()) % row.size();
  for (double& value : largest) {
    value = std::max(std::abs(row[from]), least_magnitude);
    if (++from == row.size()) from = 0;
  }
  // Each pass widens the window that starts at an element, until it is 2 * reach + 1 long.
  for (std::size_t width = 1; width <= 2 * reach;) {
    const std::size_t step = std::min(width, 2 * reach + 1 - width);
    for (std::size_t i = 0; i + step < largest.size(); ++i) {
      largest[i] = std::max(largest[i], largest[i + step]);
    }
    width += step;
  }
  largest.resize(row.size());
  return largest;
}

}  // namespace

Tally& Tally::operator+=(const Tally& other) {
  wrong += other.wrong;
  squared_error += other.squared_error;
  squared_reference += other.squared_reference;
  return *this;
}

double Tally::relative_error() const {
  return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_reference);
}

Reference::Reference(Rows rows, DType dtype, Op op)
    : rows_(std::move(rows)), dtype_(dtype), op_(op), reduced_(rows_[0]), magnitudes_(reduced_) {
  const double divisor = op == Op::avg ? static_cast<double>(rows_.size()) : 1;
  for (std::size_t i = 0; i < reduced_.size(); ++i) {
    double magnitude = std::abs(reduced_[i]);
    for (std::size_t rank = 1; rank < rows_.size(); ++rank) {
      reduced_[i] = combine(op, reduced_[i], rows_[rank][i]);
      magnitude += std::abs(rows_[rank][i]);
    }
    reduced_[i] /= divisor;
    magnitudes_[i] = op == Op::product                ? std::abs(reduced_[i])
                     : op == Op::min || op == Op::max ? 0
                                                      : magnitude / divisor;
  }
  if (!is_float(dtype)) round_to(dtype, reduced_);
}

const std::vector<double>& Reference::block_magnitudes(int source, int block) {
  std::vector<double>& result = block_magnitudes_[{source, block}];
  if (!result.empty()) return result;
  if (source != reduction) return result = largest_nearby(rows_[source], block);
  const double divisor = op_ == Op::avg ? static_cast<double>(rows_.size()) : 1;
  result.resize(reduced_.size());
  for (const std::vector<double>& row : rows_) {
    const std::vector<double> largest = largest_nearby(row, block);
    for (std::size_t i = 0; i < result.size(); ++i) result[i] += largest[i] / divisor;
  }
  return result;
}

Tally Reference::compare(std::span<const double> results, int source, std::size_t offset,
                         const Loss& loss) {
  const bool reduces = source == reduction;
  const bool lossy = loss.quantizations > 0;
  const std::vector<double>& expected = reduces ? reduced_ : rows_[source];
  const std::vector<double>& own = reduces ? magnitudes_ : expected;
  const std::vector<double>& nearby = lossy ? block_magnitudes(source, loss.format.block) : own;

  // A sum accumulates in at least fp32 and is rounded to the tensor's type once. A second
  // quantization sees magnitudes that the first may have raised, so the errors compound.
  const Precision stored = precision_of(dtype_);
  const bool widens = is_compressible(dtype_) && op_ != Op::product;
  const double step = (widens ? precision_of(DType::float32) : stored).relative;
  const double steps = reduces ? 2 * static_cast<double>(rows_.size()) : 0;
  const double rounding = reduces || lossy ? stored.relative + steps * step : 0;
  const double tiny = reduces || lossy ? stored.tiny : 0;
  const double quantization =
      lossy ? (std::pow(1 + error_bound(loss.format), loss.quantizations) - 1) * (1 + rounding) : 0;

  Tally tally;
  std::size_t i = offset % expected.size();
  for (const double result : results) {
    const double error = std::abs(result - expected[i]);
    const double bound =
        own[i] == 0 ? 0 : quantization * std::abs(nearby[i]) + rounding * std::abs(own[i]) + tiny;
    const bool truly_overflows =
        std::isinf(result) && std::copysign(1.0, result) * expected[i] + bound > stored.largest;
    if (!truly_overflows)
      tally += {error <= bound ? 0U : 1U, error * error, expected[i] * expected[i]};
    if (++i == expected.size()) i = 0;
  }
  return tally;
}

}  // namespace qccl::perf
