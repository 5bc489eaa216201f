#pragma once

#include <functional>
#include <map>
#include <torch/csrc/distributed/c10d/comm.hpp>
#include <unordered_map>

#include "torch/backend.hpp"
#include "torch/bucket.hpp"
#include "torch/residuals.hpp"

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
    /// Whether DDP ignores the averages of parameters that no rank has used.
    bool may_skip_parameters = false;
    /// Whether to keep Samples of it.
    bool measured = false;
  };

  /// A bucket's parameters, their exact averages, and the averages that they got.
  using Sample = std::tuple<TensorList, at::Tensor, at::Tensor>;

  /// `begin_step` is called before the first bucket of each backward pass.
  Compressor(c10::intrusive_ptr<Backend> backend, std::function<Step()> begin_step);

  /// `own_formats` has the parameters that do not take `format`. Without `feedback`, any residuals
  /// that there are still count in the next step. Throws ArgumentError for an unknown format.
  void configure(const std::string& format, bool feedback,
                 const std::vector<std::pair<at::Tensor, std::string>>& own_formats);
  /// Averages over `backend` from now on.
  void move_to(c10::intrusive_ptr<Backend> backend) { backend_ = std::move(backend); }

  c10::intrusive_ptr<c10::ivalue::Future> reduce(const c10d::GradBucket& gradients);

  // The rest is for use between steps.

  /// Its values and its level.
  std::optional<std::pair<at::Tensor, at::Tensor>> residual(const at::Tensor& parameter);
  void load(const std::vector<std::tuple<at::Tensor, at::Tensor, at::Tensor>>& residuals,
            double loss_scale);
  /// Whether the next step will use residuals, and so needs to know its loss scale.
  bool has_residuals() const { return feedback_ || (!spent_ && !residuals_.empty()); }
  double loss_scale() const { return step_.loss_scale; }
  std::vector<Sample> take_samples();

 private:
  void begin_step();
  void settle_residuals(double factor);
  std::shared_ptr<Bucket> bucket_for(std::size_t index, const TensorList& parameters);
  at::Tensor sample(const at::Tensor& gradients, const TensorList& parameters);

  c10::intrusive_ptr<Backend> backend_;
  std::function<Step()> begin_step_;
  std::string format_;
  std::unordered_map<const c10::TensorImpl*, std::string> own_formats_;
  bool feedback_ = false;
  /// The residuals have been added to a step that had no error feedback.
  bool spent_ = false;
  Step step_;
  /// The index of the last bucket seen.
  std::optional<std::size_t> last_index_;
  /// By group and index. If the model returns to a group, so must its scales, since the ranks that
  /// sat the other group out still have theirs.
  std::map<std::pair<const Group*, std::size_t>, std::pair<TensorList, std::shared_ptr<Bucket>>>
      buckets_;
  Residuals residuals_;
  std::vector<Sample> samples_;
  /// The exact averages of those.
  std::vector<WorkPtr> sampling_;
};

/// The compressor, as DDP's reducer calls it.
std::unique_ptr<c10d::CommHookInterface> hook_for(std::shared_ptr<Compressor> compressor);

}  // namespace qccl::pytorch
