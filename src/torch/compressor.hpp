#pragma once

#include <functional>
#include <torch/csrc/distributed/c10d/comm.hpp>
#include <unordered_map>

#include "torch/backend.hpp"

namespace qccl::pytorch {

/// Averages the gradient buckets of one DDP model in a format, and keeps their residuals.
class Compressor {
 public:
  /// What only Python knows of a backward pass.
  struct Step {
    /// The factor in its gradients.
    double loss_scale = 1;
    /// A factor for the averages.
    double gain = 1;
  };

  /// `begin_step` is called before the first bucket of each backward pass.
  Compressor(c10::intrusive_ptr<Backend> backend, std::function<Step()> begin_step);

  /// Throws ArgumentError for an unknown format.
  void configure(const std::string& format, bool feedback);
  /// Averages over `backend` from now on. Residuals that were owed to another group are dropped.
  void move_to(c10::intrusive_ptr<Backend> backend);

  c10::intrusive_ptr<c10::ivalue::Future> reduce(const c10d::GradBucket& gradients);

  // The rest is for use between steps. A residual is flat, in the order of its parameter's memory,
  // and in the units of the last step's gradients.

  std::optional<at::Tensor> residual(const at::Tensor& parameter);
  void load(const TensorList& parameters, const TensorList& residuals, double loss_scale);
  double loss_scale() const { return step_.loss_scale; }

 private:
  /// The residuals of a bucket's parameters, end to end.
  struct Bucket {
    std::vector<const c10::TensorImpl*> parameters;
    at::Tensor residual;
    /// Whether its last average was finite, as a tensor so that a GPU need not be waited for.
    at::Tensor finite;
  };

  void begin_step();
  void rescale(double factor);
  Bucket& bucket_for(const c10d::GradBucket& gradients);

  c10::intrusive_ptr<Backend> backend_;
  std::function<Step()> begin_step_;
  std::string format_;
  bool feedback_ = false;
  Step step_;
  /// The index of the last bucket seen.
  std::optional<std::size_t> last_index_;
  /// DDP regroups parameters after its first step, so each parameter has a view of its own.
  std::unordered_map<const c10::TensorImpl*, at::Tensor> residuals_;
  std::unordered_map<std::size_t, Bucket> buckets_;
};

/// The compressor, as DDP's reducer calls it.
std::unique_ptr<c10d::CommHookInterface> hook_for(std::shared_ptr<Compressor> compressor);

}  // namespace qccl::pytorch
