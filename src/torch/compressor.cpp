#include "torch/compressor.hpp"

#include "torch/collectives.hpp"

namespace qccl::pytorch {
namespace {

/// A sum is the quickest pass that notices, but one of halves could overflow by itself.
at::Tensor is_finite(const at::Tensor& values) {
  const bool half = values.scalar_type() == at::kHalf && values.numel() > 0;
  return (half ? values.abs().max() : values.sum()).isfinite();
}

class Hook final : public c10d::CppCommHookInterface<std::shared_ptr<Compressor>> {
 public:
  using CppCommHookInterface::CppCommHookInterface;

  c10::intrusive_ptr<c10::ivalue::Future> runHook(c10d::GradBucket& bucket) override {
    return state_->reduce(bucket);
  }
};

}  // namespace

Compressor::Compressor(c10::intrusive_ptr<Backend> backend, std::function<Step()> begin_step)
    : backend_(std::move(backend)), begin_step_(std::move(begin_step)) {}

void Compressor::configure(const std::string& format, bool feedback) {
  format_ = to_string(parse_format(format));
  feedback_ = feedback;
  if (!feedback) load({}, {}, step_.loss_scale);
}

void Compressor::move_to(c10::intrusive_ptr<Backend> backend) {
  if (backend == backend_) return;
  backend_ = std::move(backend);
  load({}, {}, step_.loss_scale);
}

/// A step that overflowed is skipped, so what was dropped from its gradients is not owed.
void Compressor::rescale(double factor) {
  at::Tensor finite;
  for (auto& [index, bucket] : buckets_) {
    const at::Tensor own = std::exchange(bucket.finite, {});
    if (own.defined()) finite = finite.defined() ? finite & own.to(finite.device()) : own;
  }
  if (finite.defined() && finite.is_cpu() && std::exchange(finite, {}).item<bool>() == false)
    factor = 0;
  if (residuals_.empty() || (factor == 1 && !finite.defined())) return;

  TensorList residuals;
  for (const auto& [parameter, residual] : residuals_) residuals.push_back(residual);
  finite.defined() ? at::_foreach_mul_(residuals, finite.to(at::kFloat) * factor)
                   : at::_foreach_mul_(residuals, factor);
}

void Compressor::begin_step() {
  const double old_scale = step_.loss_scale;
  step_ = begin_step_();
  rescale(old_scale > 0 ? step_.loss_scale / old_scale : 0);
}

Compressor::Bucket& Compressor::bucket_for(const c10d::GradBucket& gradients) {
  const TensorList parameters = gradients.getParameters();
  std::vector<const c10::TensorImpl*> keys;
  for (const at::Tensor& parameter : parameters) keys.push_back(parameter.unsafeGetTensorImpl());
  Bucket& bucket = buckets_[gradients.getIndex()];
  if (bucket.parameters == keys && residuals_.at(keys[0]).is_alias_of(bucket.residual))
    return bucket;

  const at::Tensor& buffer = gradients.getBuffer();
  bucket = {keys, at::zeros(view_of(buffer).count(), buffer.options().dtype(at::kFloat))};
  std::int64_t offset = 0;
  for (const at::Tensor& parameter : parameters) {
    const std::int64_t count = parameter.numel() * (parameter.is_complex() ? 2 : 1);
    const at::Tensor part = bucket.residual.narrow(0, offset, count);
    const at::Tensor old = std::exchange(residuals_[parameter.unsafeGetTensorImpl()], part);
    if (old.defined()) part.copy_(old);
    offset += count;
  }
  return bucket;
}

c10::intrusive_ptr<c10::ivalue::Future> Compressor::reduce(const c10d::GradBucket& gradients) {
  const at::NoGradGuard untracked;
  const std::size_t index = gradients.getIndex();
  if (index <= std::exchange(last_index_, index).value_or(index)) begin_step();

  const at::Tensor& buffer = gradients.getBuffer();
  Task task{"qccl:all_reduce", c10d::OpType::ALLREDUCE, {buffer}, {buffer}};
  at::Tensor residual, finite;
  if (feedback_ && !buffer.is_sparse() && is_compressible(view_of(buffer).dtype())) {
    Bucket& bucket = bucket_for(gradients);
    residual = bucket.residual;
    finite = bucket.finite = at::ones({}, buffer.options().dtype(at::kBool));
    task.inputs.insert(task.inputs.end(), {residual, finite});
  }
  const auto body = [=, gain = step_.gain](Call& call, const Task& task) {
    ErrorFeedback feedback;
    if (residual.defined()) {
      feedback = ErrorFeedback({residual.data_ptr<float>(), std::size_t(residual.numel())});
      call.options.feedback = &feedback;
    }
    try {
      all_reduce(call, task.outputs);
    } catch (const ArgumentError& error) {
      detail::reject(error.what(), "; does every rank call qccl.compress, with the same settings?");
    }
    if (residual.defined()) finite.copy_(is_finite(buffer));
    if (gain != 1) buffer.mul_(gain);
  };
  const Terms terms{Collective::all_reduce, 0, c10d::ReduceOp::AVG,
                    /*standard=*/!residual.defined()};
  return backend_->group().submit(std::move(task), terms, format_, body)->getFuture();
}

std::optional<at::Tensor> Compressor::residual(const at::Tensor& parameter) {
  rescale(1);
  const auto found = residuals_.find(parameter.unsafeGetTensorImpl());
  return found != residuals_.end() ? std::optional(found->second) : std::nullopt;
}

void Compressor::load(const TensorList& parameters, const TensorList& residuals,
                      double loss_scale) {
  buckets_.clear();
  residuals_.clear();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    residuals_[parameters[i].unsafeGetTensorImpl()] = residuals.at(i);
  }
  step_.loss_scale = loss_scale;
}

std::unique_ptr<c10d::CommHookInterface> hook_for(std::shared_ptr<Compressor> compressor) {
  return std::make_unique<Hook>(std::move(compressor));
}

}  // namespace qccl::pytorch
