#include "torch/residuals.hpp"

#include <numeric>

namespace qccl::pytorch {
namespace {

/// A residual is discarded if its gradient has become this many times smaller.
constexpr double largest_fall = 4;

/// False only where the host can tell, at no cost, that no flag is set.
bool may_be_set(const at::Tensor& flags) { return !flags.is_cpu() || flags.any().item<bool>(); }

}  // namespace

BucketResidual::BucketResidual(std::vector<std::int64_t> counts, c10::Device device)
    : counts_(std::move(counts)) {
  const auto options = at::device(device).dtype(at::kFloat);
  values = at::zeros(std::reduce(counts_.begin(), counts_.end()), options);
  levels = at::zeros(std::ssize(counts_), options);
}

at::Tensor BucketResidual::norms(const at::Tensor& bucket) const {
  return at::stack(
      at::_foreach_norm(as_real(bucket).flatten().split_with_sizes(counts_), 2, at::kFloat));
}

void BucketResidual::before(const at::Tensor& gradients, bool may_skip_parameters) {
  own_norms_ = norms(gradients);
  const at::Tensor idle = own_norms_ == 0;
  // An estimate cannot vouch for a residual at some later step, so that one goes out now.
  held_ = may_skip_parameters ? idle : idle & (levels >= 0);
  const at::Tensor left_out = held_ | ~(idle | (own_norms_ * largest_fall >= levels.abs()));
  if (may_be_set(held_)) kept_values_ = values.clone();
  if (!may_be_set(left_out)) return;
  const TensorList parts = values.split_with_sizes(counts_), flags = left_out.unbind();
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (may_be_set(flags[i])) parts[i].masked_fill_(flags[i], 0);
  }
}

void BucketResidual::after(const at::Tensor& averages) {
  // A rank's residual includes the error of the averages that it works out.
  const at::Tensor now = at::maximum(own_norms_, norms(averages));
  finite.copy_(now.isfinite().all());
  levels.copy_(at::where(held_, levels, now.nan_to_num(0, 0, 0)));
  if (!kept_values_.defined()) return;
  TensorList parts = values.split_with_sizes(counts_);
  const TensorList kept = kept_values_.split_with_sizes(counts_), flags = held_.unbind();
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (may_be_set(flags[i])) at::where_out(parts[i], flags[i], kept[i], parts[i]);
  }
  kept_values_.reset();
}

std::optional<Residual> Residuals::find(const at::Tensor& parameter) const {
  const auto found = by_parameter_.find(parameter.unsafeGetTensorImpl());
  return found != by_parameter_.end() ? std::optional(found->second) : std::nullopt;
}

void Residuals::set(const at::Tensor& parameter, Residual residual) {
  by_parameter_[parameter.unsafeGetTensorImpl()] = std::move(residual);
}

BucketResidual Residuals::gather(std::size_t index, const TensorList& parameters) {
  auto& [members, bucket] = buckets_[index];
  const auto in_place = [&, &values = bucket.values](const at::Tensor& parameter) {
    return by_parameter_.at(parameter.unsafeGetTensorImpl()).values.is_alias_of(values);
  };
  if (!same_tensors(members, parameters) || !std::ranges::all_of(parameters, in_place)) {
    std::vector<std::int64_t> counts;
    for (const at::Tensor& parameter : parameters) counts.push_back(as_real(parameter).numel());
    members = parameters;
    bucket = BucketResidual(counts, parameters[0].device());
    const TensorList values = bucket.values.split_with_sizes(counts);
    const TensorList levels = bucket.levels.unbind();
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (const std::optional<Residual> old = find(parameters[i])) {
        values[i].copy_(old->values);
        levels[i].copy_(old->level);
      }
      set(parameters[i], {values[i], levels[i]});
    }
  }
  bucket.finite = at::ones({}, bucket.values.options().dtype(at::kBool));
  return bucket;
}

void Residuals::rescale(double factor) {
  at::Tensor finite;
  for (auto& [index, bucket] : buckets_) {
    const at::Tensor own = std::exchange(bucket.second.finite, {});
    if (own.defined()) finite = finite.defined() ? finite & own.to(finite.device()) : own;
  }
  if (finite.defined() && !may_be_set(~finite)) finite.reset();
  if (empty() || (factor == 1 && !finite.defined())) return;

  TensorList all;
  for (const auto& [parameter, residual] : by_parameter_) {
    all.insert(all.end(), {residual.values, residual.level});
  }
  finite.defined() ? at::_foreach_mul_(all, finite.to(at::kFloat) * factor)
                   : at::_foreach_mul_(all, factor);
  if (factor <= 1) return;
  for (at::Tensor& tensor : all) tensor.nan_to_num_(0);
}

}  // namespace qccl::pytorch
