#pragma once

// Already-quantized tensors: as plain numbers, and in the context's memory.

#include <optional>
#include <string>
#include <vector>

#include "harness/oracle.hpp"
#include "harness/tensor.hpp"
#include "qccl/quantized.hpp"

namespace qccl::conformance {

/// Everything about a QuantizedView but its contents.
struct Spec {
  DType codes = DType::int8;
  Shape shape;
  std::optional<int> axis;
  std::int64_t block = 0;
  /// None for a plain tensor.
  std::optional<DType> scale = DType::float32;
  std::optional<DType> zero_point = DType::int32;
  /// Empty, or one for each axis.
  Shape block_shape;
  bool tensor_scale = false;

  std::size_t count() const;
  std::size_t groups() const;
  std::size_t group_of(std::size_t element) const;
  /// Of the codes and parameters.
  std::size_t bytes() const;
  std::string describe() const;
};

struct Sample {
  Spec spec;
  Values codes;
  Values scales;
  Values zero_points;
  /// One value, if there is a tensor scale.
  Values tensor_scale;

  Values dequantized() const;
};

/// Seeded codes over their whole range, with seeded parameters.
Sample sample_of(const Spec& spec, std::size_t seed);

/// Reads a contiguous tensor that the library has made.
Sample read(Context& ctx, const QuantizedView& view);

/// Expects the same dtypes, shape, scheme, codes and parameters.
void expect_same(const Sample& actual, const Sample& expected);

/// What SUM or AVG of the dequantized samples may be, in `dtype`.
Expected dequantized_sum(const std::vector<Sample>& samples, Op op, DType dtype);

/// Expects valid parameters, and an error of about half a step of each group's own range.
void expect_requantized(const Sample& actual, Expected sum);

/// A quantized tensor between guard bytes.
struct Held {
  /// Uninitialized, as an output. `strides` are those of the codes; with them, the parameters are
  /// strided too.
  Held(Context& ctx, const Spec& layout, const Shape& strides = {});
  Held(Context& ctx, const Sample& sample, const Shape& strides = {});

  QuantizedView view() const;
  void write(const Sample& sample) const;
  Sample read() const;
  /// The codes and the parameters.
  Bytes bytes() const;

  Spec spec;
  Tensor codes;
  Tensor scales;
  Tensor zero_points;
  Tensor tensor_scale;
};

std::vector<QuantizedView> views_of(const std::vector<Held>& tensors);

}  // namespace qccl::conformance
