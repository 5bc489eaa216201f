#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "qccl/tensor.hpp"

namespace qccl {

/// Codes with their parameters, in memory that the caller owns: value = (code - zero point) *
/// scale.
///
/// One scale serves the whole tensor, each index of `axis`, or each `block` consecutive elements in
/// row-major order. With no scale the view is a dense tensor of any dtype, which lets a list mix
/// the two kinds.
struct QuantizedView {
  /// int8, uint8, int32, int4, uint4, float8_e4m3fn or float8_e5m2.
  TensorView data;
  /// Contiguous float16, bfloat16, float32 or float64; positive and finite.
  TensorView scale;
  /// Contiguous int8, uint8, int32 or int64, one a scale and within the codes' range. None means 0.
  TensorView zero_point;
  /// Negative counts from the last dimension.
  std::optional<int> axis;
  std::int64_t block = 0;
};

/// A quantized tensor, or a list of quantized and dense ones.
using QuantizedViews = OneOrMany<QuantizedView>;

/// A quantized tensor that owns its memory.
class QuantizedTensor {
 public:
  /// `view` points into `storage`.
  QuantizedTensor(const QuantizedView& view, std::shared_ptr<std::byte> storage)
      : view_(view), storage_(std::move(storage)) {}
  QuantizedTensor(QuantizedTensor&&) = default;
  QuantizedTensor& operator=(QuantizedTensor&&) = default;

  const QuantizedView& view() const { return view_; }
  operator const QuantizedView&() const { return view_; }

 private:
  QuantizedView view_;
  std::shared_ptr<std::byte> storage_;
};

/// How to quantize a tensor whose parameters qccl chooses.
struct Scheme {
  DType codes = DType::int8;
  std::optional<int> axis;
  std::int64_t block = 0;
  /// No zero points, so unsigned codes cannot hold a negative value. fp8 codes never have them.
  bool symmetric = false;
};

// The functions below take host tensors (docs/quantized.md). `values` is fp32, fp16 or bf16, and
// has the shape of the codes unless one of the two is flat. An ArgumentError leaves outputs
// unchanged.

/// Quantizes with float32 scales and int32 zero points, chosen as by `calibrate`.
QuantizedTensor quantize(const TensorView& values, const Scheme& scheme = {});

/// Writes the scales and zero points of `output` so that they cover zero and the range of `values`.
/// Values that none can cover, such as a NaN or an Inf, are an ArgumentError.
void calibrate(const TensorView& values, const QuantizedView& output);

/// Writes the codes of `output`, using the parameters that it holds. Values beyond their range
/// saturate; a NaN that the codes cannot hold is an ArgumentError.
void quantize_into(const TensorView& values, const QuantizedView& output);

/// Writes the values of `input`. Those beyond the range of the dtype of `values` saturate.
void dequantize(const QuantizedView& input, const TensorView& values);

}  // namespace qccl
