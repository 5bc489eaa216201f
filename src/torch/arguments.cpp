#include "torch/arguments.hpp"

#include <algorithm>

#include "support/messages.hpp"
#include "torch/call.hpp"
#include "torch/collectives.hpp"

namespace qccl::pytorch {
namespace {

using c10d::OpType;
using detail::reject;

std::size_t count_of(const at::Tensor& tensor) { return view_of(tensor).count(); }

/// Whether each input of the call goes with an output of its own.
bool is_pairwise(OpType type) {
  return type == OpType::_ALLGATHER_BASE || type == OpType::_REDUCE_SCATTER_BASE;
}

bool is_coalesced(OpType type) {
  return is_pairwise(type) || type == OpType::ALLREDUCE_COALESCED ||
         type == OpType::ALLGATHER_COALESCED;
}

/// Whether each pair of ranks has a count of its own, which the core checks.
bool counts_by_pair(OpType type) {
  return type == OpType::GATHER || type == OpType::SCATTER || type == OpType::ALLTOALL ||
         type == OpType::ALLTOALL_BASE;
}

void check_one(const TensorList& tensors) {
  if (tensors.size() != 1) reject("expected one tensor, not a list of ", tensors.size());
}

void check_length(const TensorList& list, const char* name, int ranks) {
  if (std::ssize(list) != ranks) {
    reject("the ", name, " list has ", list.size(), " tensors for ", ranks, " ranks");
  }
}

std::string list_of(std::span<const at::Tensor> tensors) {
  std::string text;
  for (const at::Tensor& tensor : tensors) {
    text += (text.empty() ? "[" : ", ") + std::to_string(count_of(tensor));
  }
  return text + "]";
}

}  // namespace

Arguments::Arguments(const Task& task, const Terms& terms, const std::string& format, int rank,
                     int size)
    : task_(task), terms_(terms), rank_(rank), size_(size), refusal_(terms.refusal) {
  try {
    if (!format.empty()) format_ = parse_format(format);
    if (terms.standard) check();
  } catch (const ArgumentError& error) {
    refusal_ = error.what();
  } catch (const c10::Error& error) {
    refusal_ = error.what_without_backtrace();
  }
}

void Arguments::check() {
  if (task_.type == OpType::BARRIER) return;
  if (terms_.root < 0 || terms_.root >= size_) {
    reject("the root is ", terms_.root, ", but must be a rank below ", size_);
  }
  if (is_sparse()) {
    layout_ = "sparse";
    core_sees_all_ = false;
    return check_sparse();
  }

  regular_ = !counts_by_pair(task_.type);
  check_lists();
  for (Part& part : parts_) {
    check_tensors(part);
    if (reduces(terms_.opening)) check_op(part);
  }
  if (is_bitwise(terms_.op)) regular_ = core_sees_all_ = false;
  // The core would take a list as one tensor, and pairs as so many calls.
  if (is_coalesced(task_.type) && task_.inputs.size() != 1) core_sees_all_ = false;
}

bool Arguments::is_one_call() const {
  if (!terms_.standard) return terms_.one_call && refusal_.empty();
  const OpType type = task_.type;
  return refusal_.empty() && core_sees_all_ && std::string_view(layout_) == "dense" &&
         type != OpType::GATHER && type != OpType::SCATTER && type != OpType::BARRIER;
}

bool Arguments::is_sparse() const {
  return terms_.opening == Collective::all_reduce && task_.inputs.size() == 1 &&
         task_.inputs[0].is_sparse();
}

/// The list that has a tensor for each rank, in a call where all ranks give the same counts.
std::span<const at::Tensor> Arguments::list_by_rank() const {
  return task_.type == OpType::ALLGATHER ? task_.outputs : task_.inputs;
}

void Arguments::check_lists() {
  const TensorList &inputs = task_.inputs, &outputs = task_.outputs;
  const auto check_parts = [&](const TensorList& one, const char* name) {
    check_one(one);
    const std::span list = list_by_rank();
    const std::size_t mine = count_of(list[rank_]);
    if (view_of(one[0]).defect() == nullptr && view_of(list[rank_]).defect() == nullptr) {
      detail::check_count(name, count_of(one[0]), mine);
    }
    uneven_ = std::ranges::any_of(list, [&](const auto& each) { return count_of(each) != mine; });
    regular_ = !uneven_;
  };

  switch (task_.type) {
    case OpType::_ALLGATHER_BASE:
    case OpType::_REDUCE_SCATTER_BASE:
      if (inputs.size() != outputs.size()) {
        reject("there are ", inputs.size(), " inputs and ", outputs.size(), " outputs");
      }
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        parts_.push_back({{&inputs[i], 1}, {&outputs[i], 1}});
      }
      regular_ = !inputs.empty();
      return;
    case OpType::ALLREDUCE_COALESCED:
      if (inputs.empty()) reject("the list of tensors is empty");
      break;
    case OpType::ALLGATHER_COALESCED:
      if (inputs.empty() || outputs.size() != inputs.size() * size_) {
        reject("each rank's list of outputs must be as long as the inputs, and not empty");
      }
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i].numel() != inputs[i % inputs.size()].numel()) {
          reject("each output must have the count of its input");
        }
      }
      break;
    case OpType::ALLGATHER:
      check_length(outputs, "output", size_);
      check_parts(inputs, "the input");
      break;
    case OpType::REDUCE_SCATTER:
      check_length(inputs, "input", size_);
      check_parts(outputs, "the output");
      break;
    default:
      if (!counts_by_pair(task_.type)) check_one(inputs);
  }
  parts_.push_back({inputs, outputs});
}

void Arguments::check_sparse() const {
  const c10d::ReduceOp::RedOpType op = terms_.op;
  const bool integral = at::isIntegralType(task_.inputs[0].scalar_type(), true);
  if (op != c10d::ReduceOp::SUM && (op != c10d::ReduceOp::AVG || integral)) {
    reject("sparse tensors reduce by SUM, or by AVG if they hold floats");
  }
}

void Arguments::check_tensors(Part& part) {
  bool has_values = false;
  const auto check_all = [&](std::span<const at::Tensor> tensors, const char* name, bool written) {
    std::size_t bytes = 0;
    for (const at::Tensor& tensor : tensors) {
      const TensorView view = view_of(tensor);
      written ? check_writable(view, name) : check_readable(view, name);
      bytes += view.bytes();
      if (tensor.is_quantized()) {
        layout_ = "quantized";
        regular_ = false;
      }
      // An empty tensor's dtype counts only if there is no other.
      const at::ScalarType dtype = c10::toRealValueType(tensor.scalar_type());
      if (!has_values && (view.count() > 0 || part.dtype == at::ScalarType::Undefined)) {
        part.dtype = dtype;
      }
      if (view.count() == 0) continue;
      has_values = true;
      if (dtype != part.dtype) {
        reject(name, " has dtype ", name_of(dtype), ", but an earlier tensor of the call has ",
               name_of(part.dtype));
      }
      if (tensor.device() != task_.device()) {
        reject(name, " is on ", tensor.device(), ", but the call's first tensor on ",
               task_.device());
      }
    }
    return bytes;
  };
  const bool written = task_.type != OpType::REDUCE || rank_ == terms_.root;
  const bool in_place = std::ranges::equal(part.inputs, part.outputs, &at::Tensor::is_same);
  std::size_t in = in_place ? 0 : check_all(part.inputs, "the input", false);
  const std::size_t out = check_all(part.outputs, "the output", written);
  if (in_place) in = out;
  part.bytes = std::max(in, out);
  // To the core, all the dtypes that it has no name for are bytes.
  if (core_dtype(part.dtype) == DType::byte) core_sees_all_ = false;

  if (!is_pairwise(task_.type)) return;
  const bool gathers = task_.type == OpType::_ALLGATHER_BASE;
  if ((gathers ? in : out) * size_ != (gathers ? out : in)) {
    reject("the input has a count of ", part.inputs[0].numel(), " and the output of ",
           part.outputs[0].numel(), ", but the ", gathers ? "output" : "input", "'s must be ",
           size_, " times the other");
  }
}

void Arguments::check_op(const Part& part) const {
  const c10d::ReduceOp& op = terms_.op;
  const at::ScalarType dtype = part.dtype;
  if (is_bitwise(op)) {
    if (at::isIntegralType(dtype, true)) return;
    reject("cannot use ReduceOp.", name_of(op), " with non-integral dtype ", name_of(dtype));
  }
  if (op.op_ > c10d::ReduceOp::PREMUL_SUM) reject("the op is none of ReduceOp's");
  if (part.bytes > 0 && core_dtype(dtype) == DType::byte) {
    reject("dtype ", name_of(dtype), " can be moved, but not reduced");
  }
  if (op_of(op) > Op::avg && std::ranges::any_of(part.inputs, &at::Tensor::is_complex)) {
    reject(name_of(op), " does not apply to complex tensors");
  }
  if (op_of(op) == Op::avg && dtype == at::kBool) reject("AVG does not apply to dtype bool");
  if (op.op_ != c10d::ReduceOp::PREMUL_SUM) return;
  if (!at::isFloatingType(dtype) || c10::isFloat8Type(dtype)) {
    reject("PREMUL_SUM does not apply to dtype ", name_of(dtype));
  }
  premultiplier(op);
}

Signature Arguments::signature(std::string_view carrier) const {
  if (!refusal_.empty()) return Signature::refusing(task_.name(), refusal_);
  Signature signature(task_.name());
  signature.add("root", std::to_string(terms_.root));
  signature.add("format", to_string(format_));
  signature.add("op", name_of(terms_.op));
  signature.add("device", task_.device().is_cuda() ? "cuda" : "cpu");
  signature.add("layout", terms_.standard
                              ? layout_
                              : "codes, or with error feedback or formats of their own");
  const std::size_t tensors = is_coalesced(task_.type) ? task_.inputs.size() : 1;
  signature.add("the number of tensors", std::to_string(tensors));

  if (is_sparse()) {
    const at::Tensor& tensor = task_.inputs[0];
    signature.add("dtype", name_of(tensor.scalar_type()));
    signature.add("shape",
                  c10::str(tensor.sizes(), " with ", tensor.sparse_dim(), " sparse dimensions"));
  }
  std::size_t index = 0;
  for (const Part& part : parts_) {
    if (counts_by_pair(task_.type)) {
      signature.add("dtype", name_of(part.dtype));
      continue;
    }
    const bool scatters = terms_.opening == Collective::reduce_scatter;
    const std::span list = scatters ? part.outputs : part.inputs;
    for (const at::Tensor& tensor : list) {
      const std::string which = tensors > 1 ? " of tensor " + std::to_string(index++) : "";
      if (&tensor == list.data()) signature.add("dtype" + which, name_of(part.dtype));
      signature.add("count" + which,
                    uneven_ ? list_of(list_by_rank()) : std::to_string(count_of(tensor)));
    }
  }
  signature.add("what carries the call", carrier);
  return signature;
}

}  // namespace qccl::pytorch
