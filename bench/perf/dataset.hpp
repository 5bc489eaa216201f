#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "settings.hpp"

namespace qccl::perf {

/// One row a rank, all of one length. A rank's tensor is its row, repeated. So every rank knows all
/// inputs, and a reference is one row long whatever the size of the tensors.
using Rows = std::vector<std::vector<double>>;

/// The parameters of one rank's qint8 codes.
struct Affine {
  float scale;
  std::int32_t zero_point;
};

/// The inputs of all ranks.
struct Dataset {
  /// Exactly representable in the element type. If that is quantized, these are the codes.
  Rows rows;
  /// For each rank, if the type is quantized.
  std::vector<Affine> parameters;

  /// The values that the codes stand for.
  Rows dequantized() const;
};

/// Seeded values that suit `op`, or those of `settings.input`. Throws ArgumentError.
Dataset make_dataset(const Settings& settings, const Type& type, Op op, int ranks);

}  // namespace qccl::perf
