#include "torch/codes.hpp"

#include <algorithm>
#include <array>

namespace qccl::pytorch {
namespace {

constexpr std::array<std::pair<at::ScalarType, DType>, 3> packed_dtypes{{
    {at::ScalarType::Int4, DType::int4},
    {at::ScalarType::UInt4, DType::uint4},
    {at::ScalarType::Float4_e2m1fn_x2, DType::float4_e2m1fn},
}};

/// The codes in a tensor of pairs, which lie along its last axis.
TensorView unpaired(const at::Tensor& pairs, at::ScalarType dtype) {
  const TensorView bytes = view_of(pairs);
  if (bytes.defect() != nullptr) return bytes;
  const auto* known =
      std::ranges::find(packed_dtypes, dtype, [](const auto& row) { return row.first; });
  if (known == packed_dtypes.end() || pairs.element_size() != 1) {
    return TensorView::rejected(
        "is packed, so it must be bytes of int4, uint4 or float4_e2m1fn_x2");
  }
  if (pairs.dim() == 0 || (pairs.numel() > 0 && pairs.size(-1) > 1 && pairs.stride(-1) != 1)) {
    return TensorView::rejected("has pairs of 4-bit codes that do not lie along its last axis");
  }
  c10::DimVector shape(pairs.sizes()), strides(pairs.strides());
  for (std::int64_t& stride : strides) stride *= 2;
  shape.back() *= 2;
  strides.back() = 1;
  return {bytes.data(), known->second, Dims(shape.data(), shape.size()),
          Dims(strides.data(), strides.size()), bytes.device()};
}

}  // namespace

Codes Codes::of(const QuantizedView& view, c10::Device device, const std::shared_ptr<void>& owner) {
  const auto* pairs = std::ranges::find(packed_dtypes, view.data.dtype(),
                                        [](const auto& row) { return row.second; });
  const auto tensor = [&](const TensorView& part) {
    std::vector shape(part.shape().begin(), part.shape().end());
    if (bits_of(part.dtype()) == 4) {
      if (shape.empty() || shape.back() % 2 != 0) {
        detail::reject(
            "PyTorch holds 4-bit codes in pairs, so their last size must be even, but the shape "
            "is ",
            c10::IntArrayRef(shape));
      }
      shape.back() /= 2;
    }
    const at::ScalarType dtype =
        part.dtype() == DType::float4_e2m1fn ? pairs->first : torch_dtype(part.dtype());
    return at::from_blob(
        part.data(), shape, [owner](void* /*data*/) {}, at::device(device).dtype(dtype));
  };
  const auto parameter = [&](const TensorView& part) {
    return part.dtype() == DType::byte ? std::nullopt : std::optional(tensor(part));
  };
  const auto blocks = view.block_shape.sizes();
  return {.data = tensor(view.data),
          .scale = parameter(view.scale),
          .zero_point = parameter(view.zero_point),
          .axis = view.axis,
          .block = view.block,
          .block_shape = {blocks.begin(), blocks.end()},
          .tensor_scale = parameter(view.tensor_scale),
          .packed = pairs != packed_dtypes.end() ? std::optional(pairs->first) : std::nullopt};
}

QuantizedView Codes::view() const {
  const auto optional = [](const auto& tensor) { return tensor ? view_of(*tensor) : TensorView(); };
  return {.data = packed ? unpaired(data, *packed) : view_of(data),
          .scale = optional(scale),
          .zero_point = optional(zero_point),
          .axis = axis,
          .block = block,
          .block_shape = std::span(block_shape),
          .tensor_scale = optional(tensor_scale)};
}

TensorList Codes::tensors() const {
  TensorList all{data};
  for (const auto* parameter : {&scale, &zero_point, &tensor_scale}) {
    if (*parameter) all.push_back(**parameter);
  }
  return all;
}

std::string Codes::grouping() const {
  if (!scale) return {};
  std::string text = zero_point ? "codes with scales and zero points" : "codes with scales";
  if (axis) text += detail::concat(" along axis ", *axis < 0 ? *axis + data.dim() : *axis);
  if (block != 0) text += detail::concat(" for blocks of ", block);
  if (!block_shape.empty())
    text += detail::concat(" for blocks of ", c10::IntArrayRef(block_shape));
  if (tensor_scale) text += ", and a tensor scale";
  if (packed) text += ", packed as " + name_of(*packed);
  return text + "\n";
}

}  // namespace qccl::pytorch
