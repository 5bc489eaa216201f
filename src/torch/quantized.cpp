#include "torch/quantized.hpp"

#include <ATen/quantized/QTensorImpl.h>
#include <ATen/quantized/Quantizer.h>

#include "torch/collectives.hpp"

namespace qccl::pytorch {
namespace {

/// How a tensor's parameters are laid out, which a receiver must learn before they can arrive.
struct Grouping {
  /// Negative for one scale in all.
  std::int64_t axis = -1;
  /// Per-channel zero points may be floats, and then the scales are float32.
  std::int64_t floats = 0;
};

/// A quantizer's parameters, as tensors on the device of the codes.
struct Parameters {
  Grouping grouping;
  at::Tensor scale, zero_point;

  static Parameters of(const at::Tensor& tensor) {
    if (tensor.qscheme() == at::kPerTensorAffine) {
      const Parameters one = for_receiving(tensor, {});
      return {{}, one.scale.fill_(tensor.q_scale()), one.zero_point.fill_(tensor.q_zero_point())};
    }
    const auto placed = [&](const at::Tensor& part) {
      return part.to(tensor.device()).contiguous();
    };
    const at::Tensor zero_point = placed(tensor.q_per_channel_zero_points());
    return {{at::maybe_wrap_dim(tensor.q_per_channel_axis(), tensor.dim()),
             zero_point.is_floating_point()},
            placed(tensor.q_per_channel_scales()),
            zero_point};
  }

  /// If the tensor has no such axis, the core goes on to report that its shape is not the sender's.
  static Parameters for_receiving(const at::Tensor& tensor, Grouping grouping) {
    const bool per_channel = grouping.axis >= 0 && grouping.axis < tensor.dim();
    const auto empty = [&](at::ScalarType dtype) {
      return at::empty(
          {per_channel ? tensor.size(grouping.axis) : 1},
          at::device(tensor.device()).dtype(grouping.floats != 0 ? at::kFloat : dtype));
    };
    return {grouping, empty(at::kDouble), empty(at::kLong)};
  }

  void give_to(const at::Tensor& tensor) const {
    const at::ScalarType dtype = tensor.scalar_type();
    at::set_quantizer_(tensor, grouping.axis < 0 ? at::make_per_tensor_affine_quantizer(
                                                       scale.item<double>(),
                                                       zero_point.item<std::int64_t>(), dtype)
                                                 : at::make_per_channel_affine_quantizer(
                                                       scale, zero_point, grouping.axis, dtype));
  }

  /// As plain tensors, so that whatever PyTorch can hold arrives as it is.
  void append_with(const at::Tensor& tensor, std::vector<Codes>& parts) const {
    parts.insert(parts.end(), {{tensor}, {scale}, {zero_point}});
  }
};

/// The memory of a quantized tensor, as plain integers.
at::Tensor codes_in(const at::Tensor& tensor) {
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(),
                       at::device(tensor.device()).dtype(c10::toUnderlying(tensor.scalar_type())));
}

at::Tensor tensor_of(Grouping grouping, c10::Device device) {
  return at::tensor({grouping.axis, grouping.floats}, at::kLong).to(device);
}

Grouping grouping_in(const at::Tensor& tensor) {
  return {tensor[0].item<std::int64_t>(), tensor[1].item<std::int64_t>()};
}

Parameters parameters_to_send(const Call& call, const at::Tensor& tensor) {
  if (const char* defect = quantizer_defect(tensor)) call.refuse(defect);
  return Parameters::of(tensor);
}

/// The tensor in the form that the core can compute with.
Codes codes_to_compute(const Call& call, const at::Tensor& tensor, const Parameters& parameters) {
  call.require(parameters.grouping.floats == 0,
               "its zero points are floats, so qccl can move it but not dequantize it");
  const auto axis = static_cast<int>(parameters.grouping.axis);
  return {tensor, parameters.scale, parameters.zero_point,
          axis < 0 ? std::nullopt : std::optional(axis)};
}

std::vector<QuantizedView> quantized_views(const std::vector<Codes>& list) {
  std::vector<QuantizedView> views;
  for (const Codes& codes : list) views.push_back(codes.view());
  return views;
}

}  // namespace

QuantizedView Codes::view() const {
  const auto optional = [](const auto& tensor) { return tensor ? view_of(*tensor) : TensorView(); };
  return {view_of(data), optional(scale), optional(zero_point), axis, block};
}

void all_gather(const Call& call, const std::vector<Codes>& outputs,
                const std::vector<Codes>& inputs) {
  call.require(outputs.size() == inputs.size() * call.size(),
               "the outputs are not laid out as the input, one for each of ", call.size(),
               " ranks");
  call.comm.all_gather(QuantizedViews(quantized_views(inputs)),
                       QuantizedViews(quantized_views(outputs)), call.options);
}

void broadcast(const Call& call, const std::vector<Codes>& tensors) {
  call.comm.broadcast(QuantizedViews(quantized_views(tensors)), call.terms.root, call.options);
}

void all_gather_dequantized(const Call& call, const TensorList& outputs, const Codes& input) {
  const Codes codes = input.data.is_quantized()
                          ? codes_to_compute(call, input.data, parameters_to_send(call, input.data))
                          : input;
  Options options = call.options;
  const auto counts = call.counts(outputs, "output");
  options.recv_counts = counts;
  call.comm.all_gather(codes.view(), Tensors(views_of(outputs)), options);
}

const char* quantizer_defect(const at::Tensor& tensor) {
  if (!tensor.is_quantized()) return "it is not quantized, but an output is";
  const at::Quantizer* quantizer = at::get_qtensorimpl(tensor)->quantizer().get();
  if (dynamic_cast<const at::UnknownQuantizer*>(quantizer) != nullptr) {
    return "it is an empty placeholder, with no scale or zero point";
  }
  return nullptr;
}

void all_gather_quantized(const Call& call, const TensorList& outputs, const at::Tensor& input) {
  call.counts(outputs, "output");
  for (const at::Tensor& output : outputs) {
    call.require(output.dtype() == input.dtype(), "it has dtype ", input.scalar_type(),
                 ", but an output has ", output.scalar_type());
  }
  const Parameters mine = parameters_to_send(call, input);
  const at::Tensor grouping = tensor_of(mine.grouping, input.device());
  const at::Tensor groupings = grouping.new_empty({call.size(), 2});
  std::vector<Codes> sent, received;
  for (const at::Tensor& row : groupings.unbind()) received.push_back({row});
  all_gather(call, received, {{grouping}});

  const at::Tensor on_host = groupings.cpu();
  std::vector<Parameters> theirs;
  received.clear();
  for (int rank = 0; rank < call.size(); ++rank) {
    theirs.push_back(Parameters::for_receiving(outputs[rank], grouping_in(on_host[rank])));
    theirs.back().append_with(outputs[rank], received);
  }
  mine.append_with(input, sent);
  all_gather(call, received, sent);
  for (int rank = 0; rank < call.size(); ++rank) theirs[rank].give_to(outputs[rank]);
}

void broadcast_quantized(const Call& call, const at::Tensor& tensor) {
  Parameters parameters = call.is_root() ? parameters_to_send(call, tensor) : Parameters{};
  const at::Tensor grouping = tensor_of(parameters.grouping, tensor.device());
  broadcast(call, {{grouping}});
  if (!call.is_root()) parameters = Parameters::for_receiving(tensor, grouping_in(grouping));

  std::vector<Codes> parts;
  parameters.append_with(tensor, parts);
  broadcast(call, parts);
  if (!call.is_root()) parameters.give_to(tensor);
}

void all_reduce_quantized(const Call& call, const at::Tensor& tensor) {
  call.require(call.terms.op.op_ <= c10d::ReduceOp::AVG, "quantized tensors reduce by SUM or AVG");
  // Other tensors may share the quantizer, so the fresh parameters go into copies.
  Parameters parameters = parameters_to_send(call, tensor);
  parameters.scale = parameters.scale.clone();
  parameters.zero_point = parameters.zero_point.clone();
  const Codes input = codes_to_compute(call, tensor, parameters);
  if (tensor.scalar_type() != at::kQInt32) {
    call.comm.all_reduce(input.view(), input.view(), call.options);
  } else {
    // PyTorch subtracts the zero point in 32 bits, which would wrap, so there must be none.
    const Codes output{
        at::empty_like(codes_in(tensor)), at::empty_like(parameters.scale), {}, input.axis};
    call.comm.all_reduce(input.view(), output.view(), call.options);
    codes_in(tensor).copy_(output.data);
    parameters.scale = *output.scale;
    parameters.zero_point.zero_();
  }
  parameters.give_to(tensor);
}

void send_quantized(Communicator& comm, const at::Tensor& tensor, int peer,
                    const Options& options) {
  const Parameters parameters = Parameters::of(tensor);
  std::vector<Codes> parts{{tensor_of(parameters.grouping, tensor.device())}};
  parameters.append_with(tensor, parts);
  comm.send(QuantizedViews(quantized_views(parts)), peer, options);
}

at::Tensor receive_quantized(Communicator& comm, at::ScalarType dtype, c10::Device device, int peer,
                             const Options& options) {
  const auto parts = std::make_shared<std::vector<QuantizedTensor>>(
      comm.recv_quantized(peer, options, device.is_cuda() ? Device::cuda : Device::cpu));
  const auto part = [&](std::size_t index, at::ScalarType type) {
    const TensorView& view = parts->at(index).view().data;
    return at::from_blob(
        view.data(), at::IntArrayRef(view.shape().data(), view.shape().size()), [parts](void*) {},
        at::device(device).dtype(type));
  };
  const Grouping grouping = grouping_in(part(0, at::kLong));
  const bool floats = grouping.floats != 0;
  const at::Tensor tensor =
      at::_make_per_tensor_quantized_tensor(part(1, c10::toUnderlying(dtype)), 1, 0);
  Parameters{grouping, part(2, floats ? at::kFloat : at::kDouble).clone(),
             part(3, floats ? at::kFloat : at::kLong).clone()}
      .give_to(tensor);
  return tensor;
}

void assign_quantized(const at::Tensor& output, const at::Tensor& source) {
  codes_in(output).copy_(codes_in(source));
  at::set_quantizer_(output, at::get_qtensorimpl(source)->quantizer());
}

}  // namespace qccl::pytorch
