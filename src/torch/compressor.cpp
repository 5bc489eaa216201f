#include "torch/compressor.hpp"

#include <numeric>

#include "torch/collectives.hpp"

namespace qccl::pytorch {
namespace {

/// A bucket holds a gradient in the order of its parameter's memory, channels_last or not.
std::vector<std::int64_t> shape_in_memory(const at::Tensor& parameter) {
  const at::Tensor real = as_real(parameter);
  if (!real.is_non_overlapping_and_dense()) return real.sizes().vec();
  std::vector<std::int64_t> axes(static_cast<std::size_t>(real.dim()));
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](auto axis) { return std::pair(-real.stride(axis), axis); });
  return real.permute(axes).sizes().vec();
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

void Compressor::configure(const std::string& format, bool feedback,
                           const std::vector<std::pair<at::Tensor, std::string>>& own_formats) {
  format_ = to_string(parse_format(format));
  feedback_ = feedback;
  const auto before = std::exchange(own_formats_, {});
  for (const auto& [parameter, own] : own_formats) {
    own_formats_[parameter.unsafeGetTensorImpl()] = own;
  }
  if (own_formats_ != before) buckets_.clear();
}

void Compressor::settle_residuals(double factor) {
  if (std::exchange(spent_, false)) residuals_ = {};
  residuals_.rescale(factor);
}

void Compressor::begin_step() {
  const double old_scale = step_.loss_scale;
  step_ = begin_step_();
  settle_residuals(old_scale > 0 ? step_.loss_scale / old_scale : 0);
  spent_ = !feedback_;
}

std::shared_ptr<Bucket> Compressor::bucket_for(std::size_t index, const TensorList& parameters) {
  auto& [known, bucket] = buckets_[{&backend_->group(), index}];
  if (same_tensors(known, parameters)) return bucket;
  std::vector<Bucket::Member> members;
  for (const at::Tensor& parameter : parameters) {
    const auto own = own_formats_.find(parameter.unsafeGetTensorImpl());
    members.push_back({shape_in_memory(parameter),
                       own != own_formats_.end() ? std::optional(own->second) : std::nullopt});
  }
  known = parameters;
  return bucket = std::make_shared<Bucket>(std::move(members));
}

/// Starts the exact average of a bucket, and returns a tensor for the compressed one.
at::Tensor Compressor::sample(const at::Tensor& gradients, const TensorList& parameters) {
  const at::Tensor truth = gradients.clone();
  const ExtendedCall exactly{Collective::all_reduce, truth, {truth}, c10d::ReduceOp::AVG};
  sampling_.push_back(
      backend_->group().submit(exactly.task(true), exactly.terms(), {},
                               [=](Call& call, const Task&) { exactly.run(call); }));
  return std::get<2>(samples_.emplace_back(parameters, truth, at::empty_like(truth)));
}

std::vector<Compressor::Sample> Compressor::take_samples() {
  for (const WorkPtr& work : std::exchange(sampling_, {})) work->wait();
  return std::exchange(samples_, {});
}

c10::intrusive_ptr<c10::ivalue::Future> Compressor::reduce(const c10d::GradBucket& gradients) {
  const at::NoGradGuard untracked;
  const std::size_t index = gradients.getIndex();
  if (index <= std::exchange(last_index_, index).value_or(index)) begin_step();

  const at::Tensor& buffer = gradients.getBuffer();
  ExtendedCall average{Collective::all_reduce, buffer, {buffer}, c10d::ReduceOp::AVG};
  std::shared_ptr<BucketResidual> residual;
  at::Tensor sampled;
  if (!buffer.is_sparse() && is_compressible(view_of(buffer).dtype())) {
    const TensorList parameters = gradients.getParameters();
    average.bucket = bucket_for(index, parameters);
    if (step_.measured) sampled = sample(buffer, parameters);
    if (feedback_ || !residuals_.empty()) {
      residual = std::make_shared<BucketResidual>(residuals_.gather(index, parameters));
      if (feedback_) average.residual = residual->values;
    }
  }
  const auto body = [=, step = step_](Call& call, const Task&) {
    if (residual) residual->before(buffer, step.may_skip_parameters);
    if (residual && !average.residual) as_real(buffer).flatten().add_(residual->values);
    average.run(call);
    call.then([=] {
      if (residual) residual->after(buffer);
      if (sampled.defined()) sampled.copy_(buffer);
      if (step.gain != 1) buffer.mul_(step.gain);
    });
  };
  Terms terms = average.terms();
  terms.hint = "does every rank call qccl.compress, with the same settings?";
  return backend_->group().submit(average.task(true), terms, format_, body)->getFuture();
}

std::optional<std::pair<at::Tensor, at::Tensor>> Compressor::residual(const at::Tensor& parameter) {
  settle_residuals(1);
  const std::optional<Residual> found = residuals_.find(parameter);
  return found ? std::optional(std::pair(found->values, found->level)) : std::nullopt;
}

void Compressor::load(const std::vector<std::tuple<at::Tensor, at::Tensor, at::Tensor>>& residuals,
                      double loss_scale) {
  residuals_ = {};
  spent_ = false;
  for (const auto& [parameter, values, level] : residuals)
    residuals_.set(parameter, {values, level});
  step_.loss_scale = loss_scale;
}

std::unique_ptr<c10d::CommHookInterface> hook_for(std::shared_ptr<Compressor> compressor) {
  return std::make_unique<Hook>(std::move(compressor));
}

}  // namespace qccl::pytorch
