#include "torch/stock.hpp"

#include <algorithm>

namespace qccl::pytorch::stock {
namespace {

bool is_known(at::ScalarType dtype) {
  constexpr std::array known{at::kFloat, at::kBFloat16, at::kHalf, at::kDouble,
                             at::kChar,  at::kByte,     at::kInt,  at::kLong};
  return std::ranges::find(known, dtype) != known.end();
}

ExactReason why_exact(const Arguments& arguments, const Arguments::Part& part,
                      Communicators& communicators) {
  const Collective collective = arguments.terms().opening;
  const DType dtype = core_dtype(part.dtype);
  const Op op = op_of(arguments.terms().op);
  // Only the core's communicator knows the speed of the mesh, once it has measured that.
  if (const Communicator* core = communicators.for_gpu_if_made()) {
    const Device device = communicators.gpu()->is_cuda() ? Device::cuda : Device::cpu;
    return core->why_exact(collective, dtype, op, arguments.format(), part.bytes, device);
  }
  return qccl::why_exact(collective, dtype, op, arguments.format(), part.bytes,
                         communicators.mesh().size(), communicators.exact_below_bytes());
}

/// A list of tensors as the one contiguous tensor that NCCL takes.
class Flat {
 public:
  /// If the list must be copied, the copy starts out unset.
  explicit Flat(const TensorList& tensors) {
    std::int64_t count = 0;
    for (const at::Tensor& tensor : tensors) {
      if (tensor.numel() > 0) count += pieces_.emplace_back(with_known_dtype(tensor)).numel();
    }
    if (pieces_.empty()) return;
    is_copy_ = pieces_.size() > 1 || !pieces_[0].is_contiguous();
    tensor_ = is_copy_ ? pieces_[0].new_empty({count}) : pieces_[0].view(-1);
  }

  /// Undefined if it has no elements.
  const at::Tensor& tensor() const { return tensor_; }

  /// Gives it the values of the list.
  Flat& read() {
    for_each_piece([](const at::Tensor& piece, const at::Tensor& place) { place.copy_(piece); });
    return *this;
  }

  void write_back() const {
    for_each_piece([](const at::Tensor& piece, const at::Tensor& place) { piece.copy_(place); });
  }

  /// NCCL lets a part overlap the whole only by being the rank's own part of it.
  void keep_apart_from(const Flat& whole, int rank) {
    if (!tensor_.is_alias_of(whole.tensor_)) return;
    const auto size = static_cast<std::ptrdiff_t>(tensor_.nbytes());
    const std::ptrdiff_t offset = static_cast<std::byte*>(tensor_.data_ptr()) -
                                  static_cast<std::byte*>(whole.tensor_.data_ptr());
    if (offset == rank * size || offset <= -size ||
        std::cmp_greater_equal(offset, whole.tensor_.nbytes())) {
      return;
    }
    tensor_ = at::empty_like(tensor_);
    is_copy_ = true;
  }

 private:
  template <class Visit>
  void for_each_piece(Visit visit) const {
    if (!is_copy_) return;
    std::int64_t offset = 0;
    for (const at::Tensor& piece : pieces_) {
      visit(piece, tensor_.narrow(0, offset, piece.numel()).view(piece.sizes()));
      offset += piece.numel();
    }
  }

  TensorList pieces_;
  at::Tensor tensor_;
  bool is_copy_ = false;
};

/// A blocking call runs on the current stream, where the copies around it are.
template <class CallOptions>
CallOptions options_for(const Call& call) {
  CallOptions options;
  options.asyncOp = false;
  if constexpr (requires { options.rootRank; }) options.rootRank = call.terms.root;
  if constexpr (requires { options.reduceOp; }) {
    const bool multiplied = call.terms.op.op_ == c10d::ReduceOp::PREMUL_SUM;
    options.reduceOp = multiplied ? c10d::ReduceOp(c10d::ReduceOp::SUM) : call.terms.op;
  }
  return options;
}

void join_if_any(const WorkPtr& work, const TensorList& tensors) {
  if (work) join(*work, tensors[0].device());
}

/// Calls `reduce` on contiguous tensors with the values of the inputs, which it changes in place.
template <class Reduce>
void in_place(const TensorList& inputs, const TensorList& outputs, bool keeps, Reduce reduce) {
  std::vector<Flat> flats;
  TensorList tensors;
  for (const at::Tensor& input : inputs) {
    if (input.numel() > 0) tensors.push_back(flats.emplace_back(TensorList{input}).read().tensor());
  }
  if (!tensors.empty()) join_if_any(reduce(tensors), tensors);
  if (!keeps) return;
  for (const Flat& flat : flats) flat.write_back();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!outputs[i].is_same(inputs[i])) outputs[i].copy_(inputs[i]);
  }
}

/// Calls `move` with contiguous outputs and inputs, of which one side has a part for each rank.
template <class Move>
void out_of_place(const Call& call, std::span<const TensorList> outputs,
                  std::span<const TensorList> inputs, Move move) {
  std::vector<Flat> flats;
  TensorList to, from;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Flat input(inputs[i]), output(outputs[i]);
    if (!input.tensor().defined()) continue;
    call.terms.opening == Collective::all_gather ? input.keep_apart_from(output, call.rank())
                                                 : output.keep_apart_from(input, call.rank());
    from.push_back(input.read().tensor());
    to.push_back(flats.emplace_back(std::move(output)).tensor());
  }
  if (!to.empty()) join_if_any(move(to, from), to);
  for (const Flat& flat : flats) flat.write_back();
}

}  // namespace

bool takes(const Arguments& arguments, Communicators& communicators) {
  const auto suits = [&](const Arguments::Part& part) {
    const bool travels_exact = arguments.format().encoding == Encoding::exact ||
                               why_exact(arguments, part, communicators) != nullptr;
    return travels_exact && (!reduces(arguments.terms().opening) ||
                             (is_known(part.dtype) &&
                              nccl_reduces(core_dtype(part.dtype), op_of(arguments.terms().op))));
  };
  return arguments.refusal().empty() && arguments.is_regular() &&
         std::ranges::all_of(arguments.parts(), suits);
}

void count(const Arguments& arguments, Communicators& communicators, Clock::duration time) {
  const Collective collective = arguments.terms().opening;
  const auto ranks = static_cast<std::size_t>(communicators.mesh().size());
  for (const Arguments::Part& part : arguments.parts()) {
    // What a ring sends, on average over its ranks.
    const std::size_t laps = collective == Collective::all_reduce ? 2 : 1;
    communicators.count(collective, part.bytes, laps * part.bytes * (ranks - 1) / ranks,
                        arguments.format(), why_exact(arguments, part, communicators), 0,
                        std::exchange(time, {}));
  }
}

at::Tensor with_known_dtype(const at::Tensor& tensor) {
  if (tensor.is_complex()) return with_known_dtype(at::view_as_real(tensor));
  if (is_known(tensor.scalar_type())) return tensor;
  const auto size = tensor.element_size();
  return tensor.view(size == 1   ? at::kByte
                     : size == 2 ? at::kHalf
                     : size == 4 ? at::kInt
                                 : at::kLong);
}

void all_reduce(const Call& call, const TensorList& inputs, const TensorList& outputs) {
  const auto options = options_for<c10d::AllreduceCoalescedOptions>(call);
  in_place(inputs, outputs, true, [&](TensorList& tensors) {
    return tensors.size() == 1 ? call.stock->allreduce(tensors, options)
                               : call.stock->allreduce_coalesced(tensors, options);
  });
}

void reduce(const Call& call, const at::Tensor& input, const at::Tensor& output) {
  in_place({input}, {output}, call.is_root(), [&](TensorList& tensors) {
    return call.stock->reduce(tensors, options_for<c10d::ReduceOptions>(call));
  });
}

void broadcast(const Call& call, const at::Tensor& tensor) {
  in_place({tensor}, {tensor}, !call.is_root(), [&](TensorList& tensors) {
    return call.stock->broadcast(tensors, options_for<c10d::BroadcastOptions>(call));
  });
}

std::vector<TensorList> singly(const TensorList& tensors) {
  std::vector<TensorList> lists;
  for (const at::Tensor& tensor : tensors) lists.push_back({tensor});
  return lists;
}

// The older names of these methods are the ones that every version of PyTorch has.

void all_gather(const Call& call, std::span<const TensorList> outputs,
                std::span<const TensorList> inputs) {
  const auto options = options_for<c10d::AllgatherOptions>(call);
  out_of_place(call, outputs, inputs, [&](TensorList& to, TensorList& from) {
    return to.size() == 1 ? call.stock->_allgather_base(to[0], from[0], options)
                          : call.stock->allgather_into_tensor_coalesced(to, from, options);
  });
}

void reduce_scatter(const Call& call, std::span<const TensorList> outputs,
                    std::span<const TensorList> inputs) {
  const auto options = options_for<c10d::ReduceScatterOptions>(call);
  out_of_place(call, outputs, inputs, [&](TensorList& to, TensorList& from) {
    return to.size() == 1 ? call.stock->_reduce_scatter_base(to[0], from[0], options)
                          : call.stock->reduce_scatter_tensor_coalesced(to, from, options);
  });
}

}  // namespace qccl::pytorch::stock
