#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "torch/collectives.hpp"
#include "torch/stock.hpp"

namespace qccl::pytorch {
namespace {

bool shares_memory(const at::Tensor& tensor, const TensorList& others) {
  return std::ranges::any_of(others, [&](const at::Tensor& other) {
    return tensor.has_storage() && other.has_storage() && tensor.is_alias_of(other) &&
           overlap(view_of(tensor), view_of(other));
  });
}

at::Tensor copy_of(const Call& call, const at::Tensor& tensor) {
  return call.attempt([&] { return tensor.clone(); });
}

/// The counts of a call in which only the root has a list.
std::vector<std::size_t> root_counts(const Call& call, const TensorList& list, const char* name,
                                     c10::Device device) {
  call.require(call.is_root() || list.empty(), "only the root has an ", name, " list");
  std::vector<std::size_t> counts =
      call.is_root() ? call.counts(list, name) : std::vector<std::size_t>(call.size());
  // The counts alone would show a disagreement on the root, but not name it.
  call.comm.broadcast(Tensors(view_of(at::empty({0}, device))), call.terms.root, call.exactly());
  return counts;
}

std::vector<std::size_t> count_at_root(const Call& call, const at::Tensor& tensor) {
  std::vector<std::size_t> counts(call.size());
  counts[call.terms.root] = view_of(tensor).count();
  return counts;
}

}  // namespace

bool in_place_or_apart(const at::Tensor& part, const TensorList& whole, std::size_t offset) {
  if (!shares_memory(part, whole)) return true;
  const TensorView view = view_of(part);
  for (const TensorView& piece : views_of(whole)) {
    if (offset < piece.count()) {
      return view.contiguous() && piece.contiguous() &&
             view.data() == static_cast<std::byte*>(piece.data()) + bytes_of(piece.dtype(), offset);
    }
    offset -= piece.count();
  }
  return true;
}

void broadcast_dense(const Call& call, const at::Tensor& tensor) {
  if (call.stock) return stock::broadcast(call, tensor);
  const Tensors data(view_of(tensor));
  call.conclude(Collective::broadcast, data, data, call.options);
}

void all_gather(const Call& call, const TensorList& outputs, const TensorList& inputs,
                std::span<const std::size_t> counts) {
  if (call.stock) return stock::all_gather(call, {&outputs, 1}, {&inputs, 1});
  TensorList sources = inputs;
  if (inputs.size() == 1) {
    const std::size_t offset = counts.empty()
                                   ? view_of(inputs[0]).count() * call.rank()
                                   : std::reduce(counts.begin(), counts.begin() + call.rank());
    if (!in_place_or_apart(inputs[0], outputs, offset)) sources[0] = copy_of(call, inputs[0]);
  } else {
    // Comparing each input with each output would take too long for long lists.
    std::unordered_set<const c10::StorageImpl*> written;
    for (const at::Tensor& output : outputs)
      written.insert(output.storage().unsafeGetStorageImpl());
    for (at::Tensor& source : sources) {
      if (written.contains(source.storage().unsafeGetStorageImpl())) source = copy_of(call, source);
    }
  }
  call.conclude(Collective::all_gather, views_of(sources), views_of(outputs),
                call.with_counts({}, counts));
}

void all_gather_pairs(const Call& call, const TensorList& outputs, const TensorList& inputs) {
  if (call.stock) return stock::all_gather(call, stock::singly(outputs), stock::singly(inputs));
  for (std::size_t i = 0; i < inputs.size(); ++i)
    all_gather(call, TensorList{outputs[i]}, TensorList{inputs[i]});
}

void all_to_all(const Call& call, const TensorList& outputs, const TensorList& inputs,
                std::span<const std::size_t> recv_counts,
                std::span<const std::size_t> send_counts) {
  TensorList sources = inputs;
  for (at::Tensor& source : sources) {
    if (shares_memory(source, outputs)) source = copy_of(call, source);
  }
  call.conclude(Collective::all_to_all, views_of(sources), views_of(outputs),
                call.with_counts(send_counts, recv_counts));
}

std::vector<std::size_t> split_counts(const Call& call, const at::Tensor& tensor,
                                      at::IntArrayRef splits) {
  const std::int64_t rows = tensor.dim() > 0 ? tensor.size(0) : 1;
  if (splits.empty()) {
    call.require(rows % call.size() == 0, "dimension 0 has size ", rows,
                 ", which does not divide among ", call.size(), " ranks");
    return {};
  }
  call.require(
      std::ssize(splits) == call.size() && std::ranges::min(splits) >= 0 &&
          std::ranges::max(splits) <= rows && std::reduce(splits.begin(), splits.end()) == rows,
      "the split sizes ", splits, " do not divide ", rows, " rows among ", call.size(), " ranks");
  const std::size_t row = rows > 0 ? view_of(tensor).count() / static_cast<std::size_t>(rows) : 0;
  std::vector<std::size_t> counts;
  for (const std::int64_t split : splits) counts.push_back(static_cast<std::size_t>(split) * row);
  return counts;
}

void gather(const Call& call, const TensorList& outputs, const at::Tensor& input) {
  const auto counts = root_counts(call, outputs, "output", input.device());
  all_to_all(call, outputs, {input}, counts, count_at_root(call, input));
}

void scatter(const Call& call, const at::Tensor& output, const TensorList& inputs) {
  const auto counts = root_counts(call, inputs, "input", output.device());
  all_to_all(call, {output}, inputs, count_at_root(call, output), counts);
}

}  // namespace qccl::pytorch
