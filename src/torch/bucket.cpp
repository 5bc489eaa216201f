#include "torch/bucket.hpp"

#include "torch/collectives.hpp"

namespace qccl::pytorch {

Bucket::Bucket(std::vector<Member> members) : members_(std::move(members)) {
  std::vector<Equalizer::Tensor> tensors;
  for (const Member& member : members_) {
    const auto format = member.format ? std::optional(parse_format(*member.format)) : std::nullopt;
    has_lossy_member_ |= format.value_or(exact).encoding != Encoding::exact;
    tensors.push_back({format, member.axis});
  }
  equalizer_ = Equalizer(std::move(tensors));
}

std::vector<TensorView> Bucket::views_in(const at::Tensor& flat) const {
  const TensorView whole = view_of(flat);
  std::vector<TensorView> views;
  views.reserve(members_.size());
  std::size_t offset = 0;
  for (const Member& member : members_) {
    offset += views
                  .emplace_back(static_cast<std::byte*>(whole.data()) + offset, whole.dtype(),
                                member.shape, Dims{}, whole.device())
                  .bytes();
  }
  if (whole.contiguous() && offset == whole.bytes()) return views;
  return {TensorView::rejected("does not hold the parameters that qccl.compress expects there")};
}

bool ExtendedCall::standard() const {
  if (residual || inputs.size() != 1 || (bucket && bucket->has_lossy_member())) return false;
  return collective == Collective::all_reduce ? inputs[0].is_same(output)
                                              : inputs[0].dtype() == output.dtype();
}

Task ExtendedCall::task(bool async) const {
  using c10d::OpType;
  Task task{"qccl:all_reduce", OpType::ALLREDUCE, inputs, {output}, async};
  if (collective == Collective::reduce_scatter) {
    task.title = "qccl:reduce_scatter", task.type = OpType::_REDUCE_SCATTER_BASE;
  } else if (collective == Collective::all_gather) {
    task.title = "qccl:all_gather", task.type = OpType::_ALLGATHER_BASE;
  }
  if (residual) task.inputs.push_back(*residual);
  task.has_residual = residual.has_value();
  return task;
}

Terms ExtendedCall::terms() const {
  Terms terms{collective, 0, op, standard()};
  terms.one_call = true;
  if (inputs.empty()) {
    terms.refusal = "the list of inputs is empty";
  } else if (!terms.standard && (is_bitwise(op) || op_of(op) > Op::avg)) {
    terms.refusal = detail::concat("error feedback and `out` need SUM or AVG, not ", name_of(op));
  } else if (residual && residual->device() != output.device()) {
    terms.refusal = c10::str("the error feedback is on ", residual->device(),
                             ", but the output on ", output.device());
  }
  return terms;
}

void ExtendedCall::run_standard(const Call& call) const {
  if (collective == Collective::all_reduce) return all_reduce(call, inputs);
  if (collective == Collective::all_gather) return all_gather_pairs(call, {output}, inputs);
  reduce_scatter_pairs(call, {output}, inputs);
}

void ExtendedCall::run(const Call& call) const {
  if (call.stock || (!bucket && standard())) return run_standard(call);

  const TensorList terms = operands(call, inputs);
  std::vector<TensorView> from = views_of(terms), to{view_of(output)};
  Options options = call.options;
  if (bucket) {
    collective == Collective::all_gather ? from = bucket->views_in(terms[0])
                                         : to = bucket->views_in(output);
    options.equalizer = &bucket->equalizer();
  }
  if (residual) {
    *feedback = ErrorFeedback({residual->data_ptr<float>(), std::size_t(residual->numel())});
    options.feedback = feedback.get();
  }
  std::vector<std::size_t> counts;
  if (terms.size() > 1) options.send_counts = counts = call.counts(terms, "input");
  const bool in_place = collective == Collective::all_reduce && terms[0].is_same(output);
  call.conclude(collective, in_place ? to : from, to, options);
}

}  // namespace qccl::pytorch
