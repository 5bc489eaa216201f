#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "qccl/quantized.hpp"

// Quantized tensors done slowly, one element at a time, with none of the library's code.
namespace oracle {

using qccl::DType;
using Shape = std::vector<std::int64_t>;
using Random = std::mt19937_64;

inline const std::vector<DType> code_dtypes{
    DType::int8,  DType::uint8,         DType::int32,       DType::int4,
    DType::uint4, DType::float8_e4m3fn, DType::float8_e5m2, DType::float4_e2m1fn};
inline const std::vector<DType> value_dtypes{DType::float32, DType::float16, DType::bfloat16};

bool is_float(DType dtype);
double lowest(DType dtype);
double highest(DType dtype);
/// The nearest number of a float dtype, ties to even, or Inf past the largest.
double round_to(DType dtype, double value);

/// A contiguous array that starts at an odd address and ends where its allocation does.
class Array {
 public:
  Array() = default;
  Array(DType dtype, Shape shape);
  Array(DType dtype, const Shape& shape, const std::vector<double>& values);

  double get(std::size_t index) const;
  /// Floats round. Every NaN becomes the canonical one.
  void set(std::size_t index, double value);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::size_t count() const { return count_; }
  std::byte* data() { return memory_.data() + 1; }
  qccl::TensorView view() { return {static_cast<void*>(data()), dtype_, shape_}; }
  bool operator==(const Array&) const = default;

 private:
  DType dtype_ = DType::byte;
  Shape shape_{0};
  std::size_t count_ = 0;
  std::vector<std::byte> memory_{1};
};

/// The elements of any view, in row-major order.
Array copy_of(const qccl::TensorView& view);

/// Fails the test, naming the first element that differs, unless the arrays have the same bytes.
void check_same(const Array& actual, const Array& expected);

struct Grouping {
  Shape shape;
  std::optional<int> axis;
  std::int64_t block = 0;
  /// Empty, or one for each axis.
  Shape block_shape;

  std::size_t group_of(std::size_t element) const;
  Shape scale_shape() const;
};

/// Per tensor, per channel and per block of either kind, with runs shorter and longer than a vector
/// or a tile.
extern const std::vector<Grouping> groupings;

struct Quantized {
  Grouping grouping;
  Array data, scale, zero_point, tensor_scale;

  qccl::QuantizedView view();
  float whole_scale() const;
  /// The product of the two scales.
  float scale_at(std::size_t element) const;
  double zero_point_at(std::size_t element) const;
  /// In fp32, where it may overflow.
  float value(std::size_t element) const;
  /// In units of its scale.
  float steps_for(float value, std::size_t element) const;
  double code_for(float value, std::size_t element) const;
};

/// Any codes, with valid parameters of random dtypes.
Quantized random_quantized(DType codes, const Grouping& grouping, Random& random);
Array random_values(DType dtype, const Shape& shape, double deviation, Random& random);
std::string describe(const Quantized& tensor);

}  // namespace oracle
