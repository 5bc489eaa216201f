#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "dataset.hpp"

namespace qccl::perf {

/// How some results compare with their reference.
struct Tally {
  /// Values outside the bound.
  std::uint64_t wrong = 0;
  double squared_error = 0;
  double squared_reference = 0;

  Tally& operator+=(const Tally& other);

  /// The L2 norm of the error over that of the reference.
  double relative_error() const;
};

/// What a call may lose.
struct Loss {
  Format format = exact;
  /// How many times a value may be quantized.
  int quantizations = 0;
};

/// The float64 results of collectives on some rows, and how far real results may be from them.
class Reference {
 public:
  /// As a source: the reduction over all ranks.
  static constexpr int reduction = -1;

  /// Results are of type `dtype`.
  Reference(Rows rows, DType dtype, Op op);

  /// Compares `results` with the tensor of rank `source` from element `offset` on.
  Tally compare(std::span<const double> results, int source, std::size_t offset, const Loss& loss);

 private:
  const std::vector<double>& block_magnitudes(int source, int block);

  Rows rows_;
  DType dtype_;
  Op op_;
  std::vector<double> reduced_;
  /// What the rounding errors in `reduced_` are relative to; 0 where a result must be exact.
  std::vector<double> magnitudes_;
  std::map<std::pair<int, int>, std::vector<double>> block_magnitudes_;
};

}  // namespace qccl::perf
