#include "c/convert.hpp"

#include <utility>

namespace qccl::detail::c {
namespace {

constexpr const char* is_null = "is a null pointer";

void reject_view(TensorView& view, const char* defect) { view = TensorView::rejected(defect); }
void reject_view(QuantizedView& view, const char* defect) { reject_view(view.data, defect); }

template <class View, class Tensor>
std::vector<View> list_of(const Tensor* tensors, std::size_t count) {
  const bool too_long = count > max_tensors;
  if (too_long || (tensors == nullptr && count > 0)) {
    std::vector<View> views(1);
    reject_view(views[0], too_long ? "is a list of more than 2^20 tensors" : is_null);
    return views;
  }
  std::vector<View> views;
  views.reserve(count);
  for (const Tensor& tensor : std::span(tensors, count)) views.push_back(view_of(&tensor));
  return views;
}

/// Sets the fields that a QuantizedView and a Scheme share. Returns what is wrong, or null.
template <class Target>
const char* set_blocks(Target& target, const qccl_blocks& blocks) {
  if (blocks.axis != 0 && !blocks.per_axis) return "has an axis, but per_axis is false";
  if (blocks.dims < 0 || (blocks.dims > 0) != (blocks.shape != nullptr)) {
    return "needs both a shape and its dims for its blocks, or neither";
  }
  if (blocks.per_axis) target.axis = blocks.axis;
  target.block = blocks.size;
  target.block_shape = std::span(blocks.shape, static_cast<std::size_t>(blocks.dims));
  return nullptr;
}

qccl_tensor tensor_of(const TensorView& view) {
  return {.data = view.data(),
          .dtype = static_cast<qccl_dtype>(view.dtype()),
          .count = static_cast<std::int64_t>(view.count()),
          .dims = static_cast<int>(view.shape().size()),
          .shape = view.shape().data(),
          .strides = view.strides().data(),
          .device = static_cast<qccl_device>(view.device())};
}

}  // namespace

TensorView view_of(const qccl_tensor* tensor) noexcept {
  if (tensor == nullptr) return TensorView::rejected(is_null);
  const auto& [data, dtype, count, dims, shape, strides, device] = *tensor;
  if (device != QCCL_CPU && device != QCCL_CUDA)
    return TensorView::rejected("has an unknown device");
  if (dims < 0) return TensorView::rejected("has a negative number of dimensions");
  if (dims > 0 && shape == nullptr) return TensorView::rejected("has dimensions but no shape");
  const Dims sizes = shape != nullptr ? Dims(shape, dims) : Dims(&count, 1);
  const TensorView view(data, to_enum<DType>(dtype), sizes,
                        Dims(strides, strides != nullptr ? sizes.size() : 0),
                        static_cast<Device>(device));
  // A shape whose `dims` was forgotten must not pass for one value, so that takes a count of 1.
  const bool count_left_out = count == 0 && dims > 0;
  if (view.defect() == nullptr && !count_left_out && std::cmp_not_equal(count, view.count())) {
    return TensorView::rejected("has a count that does not match its shape and dims");
  }
  return view;
}

QuantizedView view_of(const qccl_quantized* tensor) noexcept {
  if (tensor == nullptr) return {.data = TensorView::rejected(is_null)};
  QuantizedView view{.data = view_of(&tensor->data),
                     .scale = view_of(&tensor->scale),
                     .zero_point = view_of(&tensor->zero_point),
                     .tensor_scale = view_of(&tensor->tensor_scale)};
  if (const char* defect = set_blocks(view, tensor->blocks)) reject_view(view, defect);
  return view;
}

std::vector<TensorView> views_of(const qccl_tensor* tensors, std::size_t count) {
  return list_of<TensorView>(tensors, count);
}

std::vector<QuantizedView> views_of(const qccl_quantized* tensors, std::size_t count) {
  return list_of<QuantizedView>(tensors, count);
}

Format format_of(const char* name) { return name != nullptr ? parse_format(name) : exact; }

Scheme scheme_of(const qccl_scheme* scheme) {
  if (scheme == nullptr) return {};
  Scheme result{.symmetric = scheme->symmetric,
                .tensor_scale = scheme->tensor_scale,
                .given_tensor_scale = scheme->given_tensor_scale};
  if (scheme->codes != 0) result.codes = to_enum<DType>(scheme->codes);
  if (scheme->scales != 0) result.scales = to_enum<DType>(scheme->scales);
  if (const char* defect = set_blocks(result, scheme->blocks)) reject("the scheme ", defect);
  return result;
}

Weights weights_of(const qccl_weight* weights, std::size_t count) {
  Weights named;
  for (const auto& [name, tensor] : array_of(weights, count, "the array of weights")) {
    if (name == nullptr) reject("weight ", named.size(), " has no name");
    if (!named.emplace(name, view_of(&tensor)).second)
      reject("two weights are named \"", name, '"');
  }
  return named;
}

List::List(std::vector<QuantizedTensor> owned, std::vector<std::size_t> rows_from)
    : qccl_list{}, owned_(std::move(owned)), rows_(std::move(rows_from)) {
  for (const QuantizedTensor& tensor : owned_) {
    const QuantizedView& view = tensor.view();
    tensors_.push_back({.data = tensor_of(view.data),
                        .scale = tensor_of(view.scale),
                        .zero_point = tensor_of(view.zero_point),
                        .blocks = blocks_of(view),
                        .tensor_scale = tensor_of(view.tensor_scale)});
  }
  tensors = tensors_.data();
  count = tensors_.size();
  if (!rows_.empty()) rows = rows_.data();
}

}  // namespace qccl::detail::c
