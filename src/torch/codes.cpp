#include "torch/codes.hpp"

namespace qccl::pytorch {

QuantizedView Codes::view() const {
  const auto optional = [](const auto& tensor) { return tensor ? view_of(*tensor) : TensorView(); };
  return {view_of(data), optional(scale), optional(zero_point), axis, block};
}

TensorList Codes::tensors() const {
  TensorList all{data};
  for (const auto* parameter : {&scale, &zero_point}) {
    if (*parameter) all.push_back(**parameter);
  }
  return all;
}

std::string Codes::grouping() const {
  if (!scale) return {};
  std::string text = zero_point ? "codes with scales and zero points" : "codes with scales";
  if (axis) text += detail::concat(" along axis ", *axis < 0 ? *axis + data.dim() : *axis);
  if (block != 0) text += detail::concat(" for blocks of ", block);
  return text + "\n";
}

}  // namespace qccl::pytorch
