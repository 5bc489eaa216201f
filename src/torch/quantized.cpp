#include "torch/quantized.hpp"

#include <ATen/quantized/QTensorImpl.h>
#include <ATen/quantized/Quantizer.h>

#include <sstream>

#include "support/hash.hpp"
#include "torch/collectives.hpp"

namespace qccl::pytorch {
namespace {

/// What a receiver must learn of a tensor's parameters before they can arrive.
struct Header {
  /// Negative for one scale in all.
  std::int64_t axis = -1;
  /// Per-channel zero points may be floats, and then the scales are float32.
  std::int64_t floats = 0;
  /// A hash of the parameters, by which a receiver knows whether they are those that it has.
  std::int64_t digest = 0;

  bool operator==(const Header&) const = default;
};

std::int64_t digest_of(const at::Tensor& scale, const at::Tensor& zero_point) {
  const auto hash = [](const at::Tensor& part) {
    const at::Tensor on_host = part.cpu();
    return detail::hash_bytes({static_cast<const std::byte*>(on_host.data_ptr()), part.nbytes()});
  };
  return static_cast<std::int64_t>(3 * hash(scale) + hash(zero_point));
}

/// A quantizer's parameters, as tensors on the device of the codes.
struct Parameters {
  Header header;
  at::Tensor scale, zero_point;

  static Parameters of(const at::Tensor& tensor) {
    Parameters own;
    if (tensor.qscheme() == at::kPerTensorAffine) {
      own.scale = at::full({1}, tensor.q_scale(), at::kDouble);
      own.zero_point = at::full({1}, tensor.q_zero_point(), at::kLong);
    } else {
      own.scale = tensor.q_per_channel_scales().contiguous();
      own.zero_point = tensor.q_per_channel_zero_points().contiguous();
      own.header = {at::maybe_wrap_dim(tensor.q_per_channel_axis(), tensor.dim()),
                    own.zero_point.is_floating_point()};
    }
    own.header.digest = digest_of(own.scale, own.zero_point);
    return {own.header, own.scale.to(tensor.device()), own.zero_point.to(tensor.device())};
  }

  /// If the tensor has no such axis, the core goes on to report that its shape is not the sender's.
  static Parameters for_receiving(const at::Tensor& tensor, Header header) {
    const bool per_channel = header.axis >= 0 && header.axis < tensor.dim();
    const auto empty = [&](at::ScalarType dtype) {
      return at::empty({per_channel ? tensor.size(header.axis) : 1},
                       at::device(tensor.device()).dtype(header.floats != 0 ? at::kFloat : dtype));
    };
    return {header, empty(at::kDouble), empty(at::kLong)};
  }

  void give_to(const at::Tensor& tensor) const {
    const at::ScalarType dtype = tensor.scalar_type();
    at::set_quantizer_(
        tensor, header.axis < 0
                    ? at::make_per_tensor_affine_quantizer(scale.item<double>(),
                                                           zero_point.item<std::int64_t>(), dtype)
                    : at::make_per_channel_affine_quantizer(scale, zero_point, header.axis, dtype));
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

at::Tensor tensor_of(Header header, c10::Device device) {
  return at::tensor({header.axis, header.floats, header.digest}, at::kLong).to(device);
}

Header header_in(const at::Tensor& tensor) {
  const at::Tensor on_host = tensor.cpu();
  const auto* fields = on_host.const_data_ptr<std::int64_t>();
  return {fields[0], fields[1], fields[2]};
}

/// Whether another tensor has the same memory. Each tensor has parameters of its own, and PyTorch
/// offers no way from one to the others.
bool has_aliases(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  // The storage's Python object, which torch.save leaves behind, is an owner but not a tensor.
  const bool in_python = storage.unsafeGetStorageImpl()->pyobj_slot()->load_pyobj() != nullptr;
  return storage.use_count() > (in_python ? 2U : 1U);
}

/// Whether no tensor would be left reading the arriving codes with the parameters of the old ones.
bool can_take(const at::Tensor& output, Header arriving) {
  const bool placeholder = quantizer_defect(output) != nullptr;
  return placeholder || !has_aliases(output) || Parameters::of(output).header == arriving;
}

constexpr const char* aliases_keep_their_scale =
    "the output shares its memory with another tensor, which would keep the old scale and zero "
    "point; views, .data and the values of state_dict() do that, so pass the tensor itself with "
    "none of those alive, or a clone";

Parameters parameters_to_send(const Call& call, const at::Tensor& tensor) {
  if (const char* defect = quantizer_defect(tensor)) call.refuse(defect);
  return Parameters::of(tensor);
}

/// The tensor in the form that the core can compute with.
Codes codes_to_compute(const Call& call, const at::Tensor& tensor, const Parameters& parameters) {
  call.require(parameters.header.floats == 0,
               "its zero points are floats, so qccl can move it but not dequantize it");
  const auto axis = static_cast<int>(parameters.header.axis);
  return {tensor, parameters.scale, parameters.zero_point,
          axis < 0 ? std::nullopt : std::optional(axis)};
}

std::vector<QuantizedView> quantized_views(const std::vector<Codes>& list) {
  std::vector<QuantizedView> views;
  for (const Codes& codes : list) views.push_back(codes.view());
  return views;
}

std::string description_of(std::span<const Codes> list) {
  std::string text;
  for (const Codes& codes : list) text += codes.description;
  return text;
}

/// Each rank's description of `mine`, in one exchange.
std::vector<std::string> gather_descriptions(const Call& call, const std::vector<Codes>& mine) {
  std::string text = description_of(mine);
  const c10::Device device = mine[0].data.device();
  const at::Tensor sent = at::from_blob(text.data(), {std::ssize(text)}, at::kByte).to(device);
  std::vector<std::string> all;
  for (const QuantizedTensor& each :
       call.comm.all_gather(QuantizedView{view_of(sent)}, call.exactly())) {
    const TensorView& view = each.view().data;
    const at::Tensor received = at::from_blob(view.data(), {view.shape()[0]}, sent.options()).cpu();
    all.emplace_back(static_cast<const char*>(received.data_ptr()), received.nbytes());
  }
  return all;
}

/// Refuses the call unless `outputs` have the description that rank `sender` has `sent`.
void require_alike(const Call& call, int sender, const std::string& sent,
                   std::span<const Codes> outputs) {
  std::istringstream theirs(sent), ours(description_of(outputs));
  while (theirs || ours) {
    std::string their_line, our_line;
    std::getline(theirs, their_line);
    std::getline(ours, our_line);
    call.require(their_line == our_line, "it has '", our_line, "' where rank ", sender, " has '",
                 their_line, "'; only inner tensors move, so the rest must be equal");
  }
}

}  // namespace

void all_gather(const Call& call, const std::vector<Codes>& outputs,
                const std::vector<Codes>& inputs) {
  call.require(outputs.size() == inputs.size() * call.size(),
               "the outputs are not laid out as the input, one for each of ", call.size(),
               " ranks");
  if (!description_of(inputs).empty()) {
    const std::vector<std::string> sent = gather_descriptions(call, inputs);
    for (int rank = 0; rank < call.size(); ++rank) {
      require_alike(call, rank, sent[rank],
                    std::span(outputs).subspan(rank * inputs.size(), inputs.size()));
    }
  } else {
    require_alike(call, call.rank(), {}, outputs);
  }
  call.comm.all_gather(QuantizedViews(quantized_views(inputs)),
                       QuantizedViews(quantized_views(outputs)), call.options);
}

void broadcast(const Call& call, const std::vector<Codes>& tensors) {
  // The core reports a root that is not a rank.
  const int root = call.terms.root;
  if (!description_of(tensors).empty() && root >= 0 && root < call.size()) {
    require_alike(call, root, gather_descriptions(call, tensors)[root], tensors);
  }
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
  const at::Tensor header = tensor_of(mine.header, input.device());
  const at::Tensor headers = header.new_empty({call.size(), header.numel()});
  std::vector<Codes> sent, received;
  for (const at::Tensor& row : headers.unbind()) received.push_back({row});
  all_gather(call, received, {{header}});

  const at::Tensor on_host = headers.cpu();
  std::vector<Parameters> theirs;
  received.clear();
  for (int rank = 0; rank < call.size(); ++rank) {
    theirs.push_back(Parameters::for_receiving(outputs[rank], header_in(on_host[rank])));
    call.require(can_take(outputs[rank], theirs.back().header), aliases_keep_their_scale);
    theirs.back().append_with(outputs[rank], received);
  }
  mine.append_with(input, sent);
  all_gather(call, received, sent);
  for (int rank = 0; rank < call.size(); ++rank) theirs[rank].give_to(outputs[rank]);
}

void broadcast_quantized(const Call& call, const at::Tensor& tensor) {
  Parameters parameters = call.is_root() ? parameters_to_send(call, tensor) : Parameters{};
  const at::Tensor header = tensor_of(parameters.header, tensor.device());
  broadcast(call, {{header}});
  if (!call.is_root()) {
    parameters = Parameters::for_receiving(tensor, header_in(header));
    call.require(can_take(tensor, parameters.header), aliases_keep_their_scale);
  }

  std::vector<Codes> parts;
  parameters.append_with(tensor, parts);
  broadcast(call, parts);
  if (!call.is_root()) parameters.give_to(tensor);
}

void all_reduce_quantized(const Call& call, const at::Tensor& tensor) {
  call.require(call.terms.op.op_ <= c10d::ReduceOp::AVG, "quantized tensors reduce by SUM or AVG");
  Parameters parameters = parameters_to_send(call, tensor);
  call.require(!has_aliases(tensor), aliases_keep_their_scale);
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

void send_quantized(Communicator& comm, const at::Tensor& tensor, int peer,
                    const Options& options) {
  const Parameters parameters = Parameters::of(tensor);
  std::vector<Codes> parts{{tensor_of(parameters.header, tensor.device())}};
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
  const Header header = header_in(part(0, at::kLong));
  const bool floats = header.floats != 0;
  const at::Tensor tensor =
      at::_make_per_tensor_quantized_tensor(part(1, c10::toUnderlying(dtype)), 1, 0);
  Parameters{header, part(2, floats ? at::kFloat : at::kDouble).clone(),
             part(3, floats ? at::kFloat : at::kLong).clone()}
      .give_to(tensor);
  return tensor;
}

void assign_quantized(const at::Tensor& output, const at::Tensor& source) {
  if (!can_take(output, Parameters::of(source).header)) {
    detail::reject("recv: ", aliases_keep_their_scale);
  }
  codes_in(output).copy_(codes_in(source));
  at::set_quantizer_(output, at::get_qtensorimpl(source)->quantizer());
}

}  // namespace qccl::pytorch
