#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>

#include "qccl/tensor.hpp"

namespace qccl {

/// A block size for each of a tensor's last axes. Any axes before those have blocks of 1, so `{32}`
/// is 32 values along the last axis of any tensor.
class BlockShape {
 public:
  constexpr BlockShape() = default;
  /// More than `max_dims` sizes fail the call that they are passed to.
  constexpr BlockShape(std::span<const std::int64_t> sizes) : dims_(sizes.size()) {
    for (std::size_t d = 0; d < dims_ && d < max_dims; ++d) sizes_[d] = sizes[d];
  }
  constexpr BlockShape(std::initializer_list<std::int64_t> sizes) : BlockShape(std::span(sizes)) {}

  constexpr std::size_t dims() const { return dims_; }
  constexpr std::span<const std::int64_t> sizes() const {
    return {sizes_.data(), dims_ < max_dims ? dims_ : max_dims};
  }

 private:
  std::size_t dims_ = 0;
  std::array<std::int64_t, max_dims> sizes_{};
};

/// Codes with their parameters, in memory that the caller owns:
///
///     value = (code - zero point) * (scale * tensor scale)
///
/// One scale serves the whole tensor, each index of `axis`, each `block` consecutive elements in
/// row-major order, or each block of `block_shape`; set at most one of the three. With no scale the
/// view is a dense tensor of any dtype, which lets a list mix the two kinds.
struct QuantizedView {
  /// int8, uint8, int32, int4, uint4, float8_e4m3fn, float8_e5m2 or float4_e2m1fn.
  TensorView data;
  /// float16, bfloat16, float32, float64, float8_e8m0fnu or float8_e4m3fn: one for each block, in
  /// row-major order.
  TensorView scale;
  /// For integer codes, one a scale: int8, uint8, int32 or int64 within the codes' range, or
  /// float16, bfloat16 or float32. None means 0.
  TensorView zero_point;
  /// Negative counts from the last dimension.
  std::optional<int> axis;
  std::int64_t block = 0;
  /// The last block along an axis may be short.
  BlockShape block_shape;
  /// One float32. None means 1.
  TensorView tensor_scale;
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
  /// No zero points, so unsigned codes cannot hold a negative value. Float codes never have them.
  bool symmetric = false;
  BlockShape block_shape;
  DType scales = DType::float32;
  /// Only with float8_e4m3fn scales, whose range it fits to the tensor.
  bool tensor_scale = false;
  /// If not 0, the tensor scale to use, as when ranks must share one.
  float given_tensor_scale = 0;
};

/// The formats of the OCP Microscaling specification, and NVIDIA's.
inline constexpr Scheme mxfp8{
    .codes = DType::float8_e4m3fn, .block_shape = {32}, .scales = DType::float8_e8m0fnu};
inline constexpr Scheme mxfp4{
    .codes = DType::float4_e2m1fn, .block_shape = {32}, .scales = DType::float8_e8m0fnu};
inline constexpr Scheme nvfp4{.codes = DType::float4_e2m1fn,
                              .block_shape = {16},
                              .scales = DType::float8_e4m3fn,
                              .tensor_scale = true};

// The functions below take host tensors (docs/quantized.md). `values` is fp32, fp16 or bf16, and
// has the shape of the codes unless one of the two is flat. An ArgumentError leaves outputs
// unchanged.

/// A new tensor, whose parameters are chosen as by `calibrate`. Its zero points are int32.
QuantizedTensor quantize(const TensorView& values, const Scheme& scheme = {});

/// `calibrate` and `quantize_into` in one pass over memory. Unlike them, it may already have
/// written to `output` when it finds values that no parameters cover.
void quantize_dynamic(const TensorView& values, const QuantizedView& output);

/// Writes the parameters of `output` so that they cover zero and the range of `values`.
/// Values that none can cover, such as a NaN or an Inf, are an ArgumentError.
void calibrate(const TensorView& values, const QuantizedView& output);

/// Writes the codes of `output`, using the parameters that it holds. Values beyond their range
/// saturate; a NaN that the codes cannot hold is an ArgumentError.
void quantize_into(const TensorView& values, const QuantizedView& output);

/// Writes the values of `input`. Those beyond the range of the dtype of `values` saturate.
void dequantize(const QuantizedView& input, const TensorView& values);

}  // namespace qccl
