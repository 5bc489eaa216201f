#include "torch/quantized.hpp"

#include "support/result_memory.hpp"
#include "torch/letter.hpp"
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

/// Refuses a tensor whose parameters would be left behind in its quantizer.
std::vector<QuantizedView> views_to_move(const Call& call, const std::vector<Codes>& list) {
  for (const Codes& codes : list) {
    call.require(!codes.data.is_quantized(), "the rows of ", name_of(codes.data.scalar_type()),
                 " can only be dequantized; to move them bit for bit, pass a qccl.Quantized");
  }
  return quantized_views(list);
}

std::vector<std::size_t> counts_of(const Call& call, const Splits& splits) {
  call.require(std::ranges::all_of(splits, [](std::int64_t rows) { return rows >= 0; }),
               "the split sizes ", at::IntArrayRef(splits), " have a negative one");
  return {splits.begin(), splits.end()};
}

/// On a GPU it is PyTorch's, whose allocator keeps memory from call to call and knows of streams.
at::Tensor new_storage(std::size_t bytes, c10::Device device) {
  const auto size = static_cast<std::int64_t>(bytes);
  if (!device.is_cpu()) return at::empty({size}, at::device(device).dtype(at::kByte));
  const std::shared_ptr<std::byte> memory = detail::allocate_result(bytes);
  return at::from_blob(memory.get(), {size}, [memory](void* /*data*/) {}, at::kByte);
}

/// The tensor that `view` is in `storage`, as PyTorch's.
at::Tensor tensor_in(const at::Tensor& storage, const TensorView& view, at::ScalarType dtype,
                     at::IntArrayRef shape) {
  const auto size = static_cast<std::int64_t>(c10::elementSize(dtype));
  const std::int64_t offset = view.count() == 0
                                  ? 0
                                  : static_cast<const std::byte*>(view.data()) -
                                        static_cast<const std::byte*>(storage.data_ptr());
  return at::empty({0}, storage.options().dtype(dtype))
      .set_(storage.storage(), offset / size, shape);
}

/// That of a parameter with `count` elements, in the manner of the input's.
std::vector<std::int64_t> shape_like(const at::Tensor& parameter, std::size_t count) {
  std::vector<std::int64_t> shape = parameter.sizes().vec();
  const auto total = static_cast<std::int64_t>(count);
  if (total == parameter.numel()) return shape;
  const std::int64_t rest =
      shape.empty() ? 0 : c10::multiply_integers(shape.begin() + 1, shape.end());
  if (rest == 0 || total % rest != 0) return {total};
  shape[0] = total / rest;
  return shape;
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
  const auto counts = call.counts(outputs, "output");
  call.comm.all_gather(codes.view(), Tensors(views_of(outputs)), call.with_counts({}, counts));
}

void all_reduce_codes(const Call& call, const Codes& output, const Codes& input) {
  call.require(call.terms.op.op_ <= c10d::ReduceOp::AVG, "quantized tensors reduce by SUM or AVG");
  call.require(!output.data.is_quantized(), "out must be a float tensor or a qccl.Quantized");
  const Codes codes = codes_to_compute(call, input);
  output.scale ? call.comm.all_reduce(codes.view(), output.view(), call.options)
               : call.comm.all_reduce(codes.view(), Tensors(view_of(output.data)), call.options);
}

void broadcast_dequantized(const Call& call, const at::Tensor& output, const Codes& input) {
  const Codes codes = call.is_root() ? codes_to_compute(call, input) : Codes{output};
  call.comm.broadcast(codes.view(), Tensors(view_of(output)), call.terms.root, call.options);
}

void reduce_scatter_rows(const Call& call, const at::Tensor& output, const Codes& input) {
  call.require(call.terms.op.op_ <= c10d::ReduceOp::AVG, "quantized tensors reduce by SUM or AVG");
  call.comm.reduce_scatter(codes_to_compute(call, input).view(), Tensors(view_of(output)),
                           call.options);
}

void all_to_all_rows(const Call& call, const at::Tensor& output, const Codes& input,
                     const Splits& output_splits, const Splits& input_splits) {
  const auto sent = counts_of(call, input_splits), received = counts_of(call, output_splits);
  call.comm.all_to_all(codes_to_compute(call, input).view(), Tensors(view_of(output)),
                       call.with_counts(sent, received));
}

void all_to_all_rows(const Call& call, const std::vector<Codes>& outputs,
                     const std::vector<Codes>& inputs, const Splits& output_splits,
                     const Splits& input_splits) {
  const auto sent = counts_of(call, input_splits), received = counts_of(call, output_splits);
  const auto from = views_to_move(call, inputs), to = views_to_move(call, outputs);
  call.comm.all_to_all(QuantizedViews(from), QuantizedViews(to), call.with_counts(sent, received));
}

Arrived dispatch(const Call& call, const std::vector<Codes>& inputs, const Splits& splits,
                 std::optional<at::ScalarType> dtype) {
  std::vector<Codes> sent;
  for (const Codes& input : inputs) sent.push_back(dtype ? codes_to_compute(call, input) : input);
  const auto views = dtype ? quantized_views(sent) : views_to_move(call, sent);
  const auto counts = counts_of(call, splits);

  at::Tensor storage;
  const auto allocate = [&](std::size_t bytes) {
    storage = new_storage(bytes, inputs[0].data.device());
    return std::shared_ptr<std::byte>(std::shared_ptr<void>(), bytes_in(storage).data());
  };
  Dispatched got =
      call.comm.dispatch(QuantizedViews(views), call.with_counts(counts, {}),
                         {dtype ? std::optional(core_dtype(*dtype)) : std::nullopt, allocate});

  std::vector<TensorList> outputs(sent.size());
  for (std::size_t i = 0; i < sent.size(); ++i) {
    const QuantizedView& view = got.tensors[i];
    const bool dequantized = dtype && sent[i].scale;
    std::vector<std::int64_t> shape = sent[i].data.sizes().vec();
    if (dequantized) shape.assign(view.data.shape().begin(), view.data.shape().end());
    const bool rows_pair_up = !dequantized && sent[i].packed && shape.size() == 1;
    shape[0] = view.data.shape()[0] / (rows_pair_up ? 2 : 1);
    outputs[i] = {
        tensor_in(storage, view.data, dequantized ? *dtype : sent[i].data.scalar_type(), shape)};
    if (dequantized) continue;
    const TensorList originals = sent[i].tensors();
    for (const TensorView* part : {&view.scale, &view.zero_point, &view.tensor_scale}) {
      if (part->dtype() == DType::byte) continue;
      const at::Tensor& like = originals[outputs[i].size()];
      outputs[i].push_back(
          tensor_in(storage, *part, like.scalar_type(), shape_like(like, part->count())));
    }
  }
  return {std::move(outputs), std::move(got.counts)};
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
