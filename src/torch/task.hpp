#pragma once

#include <ATen/ATen.h>
#include <torch/version.h>

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

#include "qccl/format.hpp"
#include "qccl/op.hpp"

namespace qccl::pytorch {

using TensorList = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

/// What gives a tensor its meaning among those of a dict, a list or a subclass.
struct Label {
  /// As errors call it.
  std::string name;
  /// As Codes::description.
  std::string description;
  /// It is a value of its own, and no part of a quantized one.
  bool compressible = false;
};

/// What PyTorch has asked for.
struct Task {
  /// "qccl:" and the name of the call.
  const char* title;
  c10d::OpType type;
  TensorList inputs, outputs;
  bool async = true;
  std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
  /// For a send or receive: its small host tensor only describes one that travels over NCCL.
  bool announces = false;
  /// For a send or receive: the format that it names, and the labels of its tensors if it has them.
  Format format = exact;
  std::optional<std::vector<Label>> labels;
  /// The last of the inputs is a residual of error feedback.
  bool has_residual = false;

  /// The inputs whose values travel.
  std::span<const at::Tensor> operands() const {
    return std::span(inputs).first(inputs.size() - (has_residual ? 1 : 0));
  }

  std::string_view name() const { return std::string_view(title).substr(sizeof "qccl"); }

  /// That of the first tensor.
  c10::Device device() const {
    const TensorList& tensors = inputs.empty() ? outputs : inputs;
    return !tensors.empty() && tensors[0].is_cuda() ? tensors[0].device() : at::kCPU;
  }
};

/// The arguments of a collective other than its tensors.
struct Terms {
  /// The first collective of the core that it makes.
  Collective opening;
  int root = 0;
  c10d::ReduceOp op = c10d::ReduceOp::SUM;
  /// The task is the call of PyTorch's that its type names, with just that call's tensors, and its
  /// body communicates only through collectives.hpp. Only then are its tensors checked ahead, and
  /// may it go to PyTorch's NCCL backend.
  bool standard = false;
  /// Unless empty, why this rank cannot make the call.
  std::string refusal;
  /// For a task that is not standard: its body communicates only by Call::conclude, once.
  bool one_call = false;
  /// What to add to the core's message if it refuses the call.
  const char* hint = nullptr;
};

}  // namespace qccl::pytorch
