#pragma once

// Conversions between tensor elements and float64. They share no code with the library's, so that
// the check of its results is independent.

#include <cstddef>
#include <span>
#include <vector>

#include "qccl/dtype.hpp"

namespace qccl::perf {

/// What rounding to a type can do to a value. Integers never round.
struct Precision {
  double relative = 0;
  /// The smallest positive value.
  double tiny = 0;
  double largest = 0;
};

Precision precision_of(DType dtype);

inline bool is_float(DType dtype) { return precision_of(dtype).relative != 0; }

double widen(Float16 value);

/// Reads `values.size()` elements.
void widen(DType dtype, const std::byte* elements, std::span<double> values);

/// Floats round to nearest; integers truncate and wrap.
std::vector<std::byte> narrow(DType dtype, std::span<const double> values);

/// Replaces each value by the one that `narrow` stores.
void round_to(DType dtype, std::span<double> values);

}  // namespace qccl::perf
