#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torch/call.hpp"

namespace qccl::pytorch {

/// A QuantizedView that keeps its tensors alive. With no scale it is a plain tensor.
struct Codes {
  at::Tensor data;
  std::optional<at::Tensor> scale, zero_point;
  std::optional<int> axis;
  std::int64_t block = 0;
  /// Lines that say what else gives the codes their meaning, such as the name and attributes of the
  /// subclass that they are part of. They do not move, so a receiver must have the sender's.
  std::string description;
  std::vector<std::int64_t> block_shape;
  std::optional<at::Tensor> tensor_scale;
  /// The dtype of the 4-bit codes, if each element of `data` holds two.
  std::optional<at::ScalarType> packed;

  /// The tensors of a view, whose memory `owner` keeps.
  static Codes of(const QuantizedView& view, c10::Device device,
                  const std::shared_ptr<void>& owner);

  QuantizedView view() const;
  /// The data, and then the parameters that it has, in the order of a QuantizedView's members.
  TensorList tensors() const;
  /// Which parameters it has and which codes share them, as a line. Empty for a plain tensor.
  std::string grouping() const;
};

}  // namespace qccl::pytorch
