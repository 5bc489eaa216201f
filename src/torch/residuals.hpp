#pragma once

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "torch/task.hpp"

namespace qccl::pytorch {

/// A parameter's residual: flat, in the order of the parameter's memory, and in the units of the
/// last step's gradients.
struct Residual {
  at::Tensor values;
  /// A scalar: the norm of the gradients that it was dropped from. It is negative if it is only
  /// an estimate.
  at::Tensor level;
};

/// The residuals of one bucket during one step. Its decisions are tensors, so that a GPU need not
/// be waited for.
///
/// A residual is a few percent of the gradients that it was dropped from. After a spike, or a fall
/// of the loss scale that nobody has reported, that would drown the next gradient, so it is
/// discarded. If the gradient is zero it is held back instead, since DDP ignores the average of a
/// parameter that no rank has used.
class BucketResidual {
 public:
  BucketResidual() = default;
  /// All zeros, for parameters of these counts.
  BucketResidual(std::vector<std::int64_t> counts, c10::Device device);

  /// Leaves in `values` only what is to be added to `gradients`.
  void before(const at::Tensor& gradients, bool may_skip_parameters);
  void after(const at::Tensor& averages);

  at::Tensor values, levels;
  /// Whether its last average was finite.
  at::Tensor finite;

 private:
  at::Tensor norms(const at::Tensor& bucket) const;

  std::vector<std::int64_t> counts_;
  /// From `before` to `after`.
  at::Tensor own_norms_, held_, kept_values_;
};

/// The residuals of a DDP model. DDP regroups parameters after its first step, so each parameter
/// has views of its own.
class Residuals {
 public:
  bool empty() const { return by_parameter_.empty(); }
  std::optional<Residual> find(const at::Tensor& parameter) const;
  void set(const at::Tensor& parameter, Residual residual);

  /// Those of bucket number `index`, end to end.
  BucketResidual gather(std::size_t index, const TensorList& parameters);
  /// Multiplies them all, or clears them if the last step was not finite. Such a step is skipped,
  /// so what was dropped from its gradients is not owed.
  void rescale(double factor);

 private:
  std::unordered_map<const c10::TensorImpl*, Residual> by_parameter_;
  std::unordered_map<std::size_t, std::pair<TensorList, BucketResidual>> buckets_;
};

/// Whether two lists have the same tensors.
inline bool same_tensors(const TensorList& a, const TensorList& b) {
  return std::ranges::equal(a, b, &at::Tensor::is_same);
}

/// A tensor's real and imaginary parts, if it has them.
inline at::Tensor as_real(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor) : tensor;
}

}  // namespace qccl::pytorch
