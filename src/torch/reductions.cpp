#include <algorithm>
#include <numeric>

#include "torch/collectives.hpp"
#include "torch/stock.hpp"

namespace qccl::pytorch {
namespace {

using c10d::ReduceOp;

/// The bitwise reduction of the inputs, laid end to end.
at::Tensor reduce_bits(const Call& call, const TensorList& inputs) {
  const ReduceOp::RedOpType op = call.terms.op;
  TensorList flat;
  for (const at::Tensor& input : inputs) {
    if (input.numel() > 0) flat.push_back(input.reshape(-1));
  }
  const at::Tensor result = flat.empty() ? inputs[0].reshape(-1) : at::cat(flat);
  constexpr std::int64_t gathered_at_once = 1 << 21;
  for (const at::Tensor& piece : result.split(gathered_at_once / call.size())) {
    const at::Tensor all = piece.new_empty({call.size(), piece.numel()});
    call.comm.all_gather(view_of(piece), view_of(all), call.exactly());
    for (int rank = 0; rank < call.size() && piece.numel() > 0; ++rank) {
      if (rank == call.rank()) continue;
      const at::Tensor ours = piece.view(at::kByte), theirs = all[rank].view(at::kByte);
      op == ReduceOp::BAND  ? ours.bitwise_and_(theirs)
      : op == ReduceOp::BOR ? ours.bitwise_or_(theirs)
                            : ours.bitwise_xor_(theirs);
    }
  }
  return result;
}

/// Copies `flat`, from `offset` on, into the tensors.
void distribute(const at::Tensor& flat, std::int64_t offset, const TensorList& outputs) {
  for (const at::Tensor& output : outputs) {
    output.copy_(flat.narrow(0, offset, output.numel()).view(output.sizes()));
    offset += output.numel();
  }
}

/// Every rank gathers all the entries, and adds them in the same order.
void all_reduce_sparse(const Call& call, const at::Tensor& tensor) {
  const ReduceOp::RedOpType op = call.terms.op;
  const at::Tensor mine = call.attempt([&] {
    // A tensor may be coalesced already, and yet have a dtype that the sum below would fail on.
    const at::Tensor twice = at::zeros({1, 2}, tensor._indices().options());
    at::_sparse_coo_tensor_unsafe(twice, tensor._values().new_zeros({2}), {1}).coalesce();
    return tensor.coalesce();
  });
  const at::Tensor indices = mine._indices().t(), values = mine._values();
  const at::Tensor length = indices.new_full({}, mine._nnz());
  at::Tensor lengths = length.new_empty({call.size()});
  call.comm.all_gather(view_of(length), view_of(lengths), call.exactly());
  lengths = lengths.cpu();

  const auto gathered = [&](const at::Tensor& rows) {
    c10::DimVector shape(rows.sizes());
    shape[0] = lengths.sum().item<std::int64_t>();
    at::Tensor all = rows.new_empty(shape);
    const auto counts =
        split_counts(call, all, {lengths.const_data_ptr<std::int64_t>(), std::size_t(call.size())});
    const Terms terms{Collective::all_gather};
    all_gather(Call(call.comm, terms, exact, call.options.stream), {all}, {rows}, counts);
    return all;
  };
  const at::Tensor all_indices = gathered(indices).t(), all_values = gathered(values);
  // Dividing first, as DDP does, keeps a mean of large values finite.
  if (op == ReduceOp::AVG) all_values.div_(call.size());
  tensor.copy_(at::_sparse_coo_tensor_unsafe(all_indices, all_values, mine.sizes(), mine.options())
                   .coalesce());
}

}  // namespace

bool is_bitwise(const ReduceOp& op) {
  return op.op_ == ReduceOp::BAND || op.op_ == ReduceOp::BOR || op.op_ == ReduceOp::BXOR;
}

const c10d::NCCLPreMulSumSupplement& premultiplier(const ReduceOp& op) {
  const auto* factor = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  if (factor == nullptr ||
      (factor->tensor_factor.defined() && factor->tensor_factor.numel() != 1)) {
    detail::reject("PREMUL_SUM needs one factor");
  }
  return *factor;
}

TensorList operands(const Call& call, TensorList inputs) {
  if (call.terms.op.op_ != ReduceOp::PREMUL_SUM) return inputs;
  const auto& factor = premultiplier(call.terms.op);
  for (at::Tensor& input : inputs) {
    input = call.attempt([&] {
      const at::Tensor& tensor = factor.tensor_factor;
      return tensor.defined() ? (input * tensor.squeeze()).to(input.scalar_type())
                              : input * factor.double_factor;
    });
  }
  return inputs;
}

void all_reduce(const Call& call, const TensorList& tensors) {
  if (tensors[0].is_sparse()) return all_reduce_sparse(call, tensors[0]);
  if (is_bitwise(call.terms.op)) return distribute(reduce_bits(call, tensors), 0, tensors);
  if (!call.stock && call.terms.op.op_ != ReduceOp::PREMUL_SUM) {
    const auto in_place = [&](const Tensors& data) {
      call.conclude(Collective::all_reduce, data, data, call.options);
    };
    return tensors.size() == 1 ? in_place(view_of(tensors[0])) : in_place(views_of(tensors));
  }
  const TensorList inputs = operands(call, tensors);
  if (call.stock) return stock::all_reduce(call, inputs, tensors);
  call.conclude(Collective::all_reduce, views_of(inputs), views_of(tensors), call.options);
}

void reduce(const Call& call, const at::Tensor& tensor) {
  if (is_bitwise(call.terms.op)) {
    const at::Tensor result = reduce_bits(call, {tensor});
    if (call.is_root()) distribute(result, 0, {tensor});
    return;
  }
  const TensorList inputs = operands(call, {tensor});
  if (call.stock) return stock::reduce(call, inputs[0], tensor);
  call.conclude(Collective::reduce, views_of(inputs), view_of(tensor), call.options);
}

void reduce_scatter(const Call& call, const at::Tensor& output, const TensorList& inputs,
                    std::span<const std::size_t> counts) {
  const std::size_t count = view_of(output).count();
  const std::size_t offset = counts.empty()
                                 ? count * static_cast<std::size_t>(call.rank())
                                 : std::reduce(counts.begin(), counts.begin() + call.rank());
  if (is_bitwise(call.terms.op)) {
    return distribute(reduce_bits(call, inputs), static_cast<std::int64_t>(offset), {output});
  }
  const TensorList parts = operands(call, inputs);
  if (call.stock) return stock::reduce_scatter(call, stock::singly({output}), {&parts, 1});
  const at::Tensor target = in_place_or_apart(output, parts, offset)
                                ? output
                                : call.attempt([&] { return at::empty_like(output); });
  Options options = call.options;
  options.send_counts = counts;
  call.conclude(Collective::reduce_scatter, views_of(parts), view_of(target), options);
  if (!target.is_same(output)) output.copy_(target);
}

void reduce_scatter_pairs(const Call& call, const TensorList& outputs, const TensorList& inputs) {
  if (call.stock) {
    return stock::reduce_scatter(call, stock::singly(outputs),
                                 stock::singly(operands(call, inputs)));
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) reduce_scatter(call, outputs[i], {inputs[i]});
}

}  // namespace qccl::pytorch
