#include <algorithm>
#include <numeric>

#include "torch/collectives.hpp"

namespace qccl::pytorch {
namespace {

using c10d::ReduceOp;

/// Fails the call on every rank unless all have the same `mine`.
void agree(const Call& call, const char* field, const std::string& mine, c10::Device device) {
  constexpr std::int64_t room = 256;
  const at::Tensor text = at::zeros({room}, at::kByte);
  mine.copy(static_cast<char*>(text.data_ptr()), room - 1);
  const at::Tensor input = text.to(device), output = input.new_empty({call.size(), room});
  call.comm.all_gather(view_of(input), view_of(output), call.exactly());

  const at::Tensor all = output.cpu();
  const auto of = [&](int rank) { return std::string(static_cast<char*>(all[rank].data_ptr())); };
  for (int rank = 1; rank < call.size(); ++rank) {
    if (of(rank) == of(0)) continue;
    detail::reject("ranks disagree on ", field, ": rank 0 has ", of(0), ", rank ", rank, " has ",
                   of(rank));
  }
}

/// The bitwise reduction of the inputs, laid end to end.
at::Tensor reduce_bits(const Call& call, const TensorList& inputs) {
  const ReduceOp::RedOpType op = call.terms.op;
  const std::string name = op == ReduceOp::BAND ? "BAND" : op == ReduceOp::BOR ? "BOR" : "BXOR";
  std::int64_t count = 0;
  for (const at::Tensor& input : inputs) {
    call.require(at::isIntegralType(input.scalar_type(), true), "cannot use ReduceOp.", name,
                 " with non-integral dtype ", input.scalar_type());
    call.require(view_of(input).defect() == nullptr && input.dtype() == inputs[0].dtype() &&
                     input.device() == inputs[0].device(),
                 "bitwise ops take dense tensors of one dtype and device");
    count += input.numel();
  }
  const c10::Device device = inputs[0].device();
  agree(call, "collective, op, root or count",
        detail::concat(to_string(call.terms.opening), " ", name, " ", call.terms.root, " ", count),
        device);

  TensorList flat;
  for (const at::Tensor& input : inputs) flat.push_back(input.reshape(-1));
  const at::Tensor result = at::cat(flat);
  constexpr std::int64_t gathered_at_once = 1 << 21;
  for (const at::Tensor& piece : result.split(gathered_at_once / call.size())) {
    const at::Tensor all = piece.new_empty({call.size(), piece.numel()});
    call.comm.all_gather(view_of(piece), view_of(all), call.exactly());
    for (int rank = 0; rank < call.size() && count > 0; ++rank) {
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

/// What the core is to reduce: the inputs themselves, or for PREMUL_SUM their multiples.
TensorList operands(const Call& call, TensorList inputs) {
  const bool premultiplies = call.terms.op.op_ == ReduceOp::PREMUL_SUM;
  for (at::Tensor& input : inputs) {
    call.require(!input.is_complex() || call.options.op <= Op::avg, to_string(call.options.op),
                 " does not apply to complex tensors");
    if (!premultiplies) continue;
    call.require(input.is_floating_point() || input.is_complex(),
                 "PREMUL_SUM does not apply to dtype ", input.scalar_type());
    const auto* factor =
        dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(call.terms.op.supplement_.get());
    call.require(factor != nullptr, "PREMUL_SUM has no factor");
    const at::Tensor& tensor = factor->tensor_factor;
    input = tensor.defined() ? (input * tensor.squeeze()).to(input.scalar_type())
                             : input * factor->double_factor;
  }
  return inputs;
}

/// Every rank gathers all the entries, and adds them in the same order.
void all_reduce_sparse(const Call& call, const at::Tensor& tensor) {
  const ReduceOp::RedOpType op = call.terms.op;
  call.require(op == ReduceOp::SUM ||
                   (op == ReduceOp::AVG && !at::isIntegralType(tensor.scalar_type(), true)),
               "sparse tensors reduce by SUM, or by AVG if they hold floats");
  const at::Tensor mine = tensor.coalesce();
  agree(call, "op, dtype or shape",
        c10::str(to_string(call.options.op), " of ", mine.scalar_type(), mine.sizes(), " with ",
                 mine.sparse_dim(), " sparse dimensions"),
        mine.device());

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
    all_gather(Call(call.comm, {Collective::all_gather}, {}, call.options.stream), {all}, {rows},
               counts);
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

void all_reduce(const Call& call, const TensorList& tensors) {
  call.require(!tensors.empty(), "the list of tensors is empty");
  if (tensors[0].is_sparse()) return all_reduce_sparse(call, call.only(tensors));
  if (is_bitwise(call.terms.op)) return distribute(reduce_bits(call, tensors), 0, tensors);
  const TensorList inputs = operands(call, tensors);
  call.comm.all_reduce(views_of(inputs), views_of(tensors), call.options);
}

void reduce(const Call& call, const at::Tensor& tensor) {
  if (is_bitwise(call.terms.op)) {
    call.require(call.terms.root >= 0 && call.terms.root < call.size(), "the root is ",
                 call.terms.root, ", but must be a rank below ", call.size());
    const at::Tensor result = reduce_bits(call, {tensor});
    if (call.is_root()) distribute(result, 0, {tensor});
    return;
  }
  const TensorList inputs = operands(call, {tensor});
  call.comm.reduce(views_of(inputs), view_of(tensor), call.terms.root, call.options);
}

void reduce_scatter(const Call& call, const at::Tensor& output, const TensorList& inputs,
                    std::span<const std::size_t> counts) {
  const std::size_t count = view_of(output).count();
  const std::size_t offset = counts.empty()
                                 ? count * static_cast<std::size_t>(call.rank())
                                 : std::reduce(counts.begin(), counts.begin() + call.rank());
  if (is_bitwise(call.terms.op)) {
    const std::size_t part = counts.empty() ? view_of(inputs[0]).count() : counts[call.rank()];
    call.require(
        part == count * (counts.empty() ? call.size() : 1) && output.dtype() == inputs[0].dtype(),
        "the output is not the count or dtype of this rank's part of the input");
    return distribute(reduce_bits(call, inputs), static_cast<std::int64_t>(offset), {output});
  }
  const TensorList parts = operands(call, inputs);
  const at::Tensor target =
      in_place_or_apart(output, parts, offset) ? output : at::empty_like(output);
  Options options = call.options;
  options.send_counts = counts;
  call.comm.reduce_scatter(views_of(parts), view_of(target), options);
  if (!target.is_same(output)) output.copy_(target);
}

}  // namespace qccl::pytorch
