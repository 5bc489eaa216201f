#include "torch/quantized.hpp"

#include "torch/quantizer.hpp"

namespace qccl::pytorch {
namespace {

/// The tensor in the form that the core can compute with.
Codes codes_to_compute(const Call& call, const at::Tensor& tensor, const Parameters& parameters) {
  call.require(!parameters.header.floats,
               "its zero points are floats, so qccl can move it but not dequantize it");
  const auto axis = static_cast<int>(parameters.header.axis);
  return {tensor, parameters.scale, parameters.zero_point,
          axis < 0 ? std::nullopt : std::optional(axis)};
}

/// `input` itself, unless its parameters are in a quantizer.
Codes codes_to_compute(const Call& call, const Codes& input) {
  if (!input.data.is_quantized()) return input;
  const Parameters parameters = call.checked([&] { return Parameters::of(input.data); });
  return codes_to_compute(call, input.data, parameters);
}

std::vector<QuantizedView> quantized_views(const std::vector<Codes>& list) {
  std::vector<QuantizedView> views;
  for (const Codes& codes : list) views.push_back(codes.view());
  return views;
}

}  // namespace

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
  const Codes codes = codes_to_compute(call, input);
  Options options = call.options;
  const auto counts = call.counts(outputs, "output");
  options.recv_counts = counts;
  call.comm.all_gather(codes.view(), Tensors(views_of(outputs)), options);
}

void all_reduce_quantized(const Call& call, const at::Tensor& tensor) {
  call.require(call.terms.op.op_ <= c10d::ReduceOp::AVG, "quantized tensors reduce by SUM or AVG");
  Parameters parameters = call.checked([&] { return Parameters::of(tensor); });
  call.checked([&] { check_no_aliases(tensor); });
  // Other tensors may share the quantizer, so the fresh parameters go into copies.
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

}  // namespace qccl::pytorch
