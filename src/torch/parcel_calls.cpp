#include "torch/parcel_calls.hpp"

#include <cstring>

namespace qccl::pytorch {
namespace {

c10::Device device_of(const Parcel& parcel) {
  return !parcel.tensors.empty() && parcel.tensors[0].is_cuda() ? parcel.tensors[0].device()
                                                                : at::kCPU;
}

at::Tensor tensor_of(std::string_view text, c10::Device device) {
  const at::Tensor tensor = at::empty({std::ssize(text)}, at::kByte);
  text.copy(static_cast<char*>(tensor.data_ptr()), text.size());
  return tensor.to(device);
}

std::string text_in(const TensorView& view, c10::Device device) {
  if (view.count() == 0) return {};
  const at::Tensor tensor =
      at::from_blob(view.data(), {view.shape()[0]}, at::device(device).dtype(at::kByte)).cpu();
  return {static_cast<const char*>(tensor.data_ptr()), tensor.nbytes()};
}

/// For what a call exchanges beside its tensors.
Options overhead(const Call& call) {
  return {.format = call.options.format, .stream = call.options.stream, .counted = false};
}

/// The root's text. Its length goes with a first page, which is all of a short one.
std::string broadcast_text(const Call& call, std::string text, c10::Device device) {
  const auto share = [&](std::string_view bytes) {
    const at::Tensor tensor = tensor_of(bytes, device);
    call.comm.broadcast(QuantizedView{view_of(tensor)}, call.terms.root, overhead(call));
    return text_in(view_of(tensor), device);
  };
  constexpr std::size_t page = 256;
  std::uint64_t length = text.size();
  text.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  text.resize(std::max(text.size(), page));
  text.replace(0, page, share(std::string_view(text).substr(0, page)));
  std::memcpy(&length, text.data(), sizeof length);
  text.resize(sizeof length + length);
  if (text.size() > page) text.replace(page, text.npos, share(std::string_view(text).substr(page)));
  return text.substr(sizeof length);
}

/// Only once tensors have arrived can a rank see that two which it has tied differ. So where there
/// are two, the ranks meet again to hear of that.
void finish(const Call& call, std::span<const Shipment> received, const Parcel& mine) {
  call.checked([&] { std::ranges::for_each(received, &Shipment::finish); });
  if (mine.tensors.size() < 2) return;
  const Tensors none(view_of(at::empty({0}, device_of(mine))));
  call.conclude(call.terms.opening, none, none, overhead(call));
}

}  // namespace

void broadcast(const Call& call, const Parcel& parcel, bool keeps_source) {
  const int root = call.terms.root;
  std::optional<Shipment> shipment;
  if (call.is_root()) {
    call.checked([&] {
      shipment.emplace(parcel, call.options.format, call.comm.config().exact_below_bytes);
      if (!keeps_source) shipment->check_apart();
    });
  }
  const std::string text =
      broadcast_text(call, shipment ? text_of(shipment->manifest()) : "", device_of(parcel));
  if (!call.is_root()) {
    call.checked([&] { shipment.emplace(parcel, manifest_in(text, root), root, call.rank()); });
  }

  call.comm.broadcast(QuantizedViews(shipment->exact()), root, call.options);
  for (const auto& [dtype, list] : shipment->lossy()) {
    const Tensors output = call.is_root() && keeps_source ? Tensors() : Tensors(list);
    call.comm.broadcast(Tensors(list), output, root, call.options);
  }
  finish(call, {&*shipment, call.is_root() ? 0U : 1U}, parcel);
}

void all_gather(const Call& call, const std::vector<Parcel>& outputs, const Parcel& input) {
  call.require(std::ssize(outputs) == call.size(), "the output list has ", outputs.size(),
               " entries for ", call.size(), " ranks");
  const Shipment sent = call.checked([&] { return Shipment(input, exact, 0); });
  const c10::Device device = device_of(input);
  const at::Tensor text = tensor_of(text_of(sent.manifest()), device);
  const std::vector<QuantizedTensor> texts =
      call.comm.all_gather(QuantizedView{view_of(text)}, overhead(call));

  std::vector<Shipment> received;
  std::vector<QuantizedView> views;
  for (int rank = 0; rank < call.size(); ++rank) {
    call.checked([&] {
      Manifest manifest = manifest_in(text_in(texts[rank].view().data, device), rank);
      received.emplace_back(outputs[rank], std::move(manifest), rank, call.rank());
    });
    const std::vector<QuantizedView>& own = received.back().exact();
    call.require(
        outputs[rank].tensors.size() == input.tensors.size() && own.size() == sent.exact().size(),
        "rank ", rank, " has other kinds or another number of tensors");
    views.insert(views.end(), own.begin(), own.end());
  }
  call.comm.all_gather(QuantizedViews(sent.exact()), QuantizedViews(views), call.options);
  finish(call, received, input);
}

void send_parcel(Communicator& comm, const Shipment& shipment, int peer, Format format) {
  const at::Tensor text = tensor_of(text_of(shipment.manifest()), at::kCPU);
  comm.send(QuantizedView{view_of(text)}, peer, {.counted = false});
  comm.send(QuantizedViews(shipment.exact()), peer, {.format = format});
  for (const auto& [dtype, list] : shipment.lossy())
    comm.send(Tensors(list), peer, {.format = format});
}

Manifest receive_manifest(Communicator& comm, int peer) {
  const std::vector<QuantizedTensor> text = comm.recv_quantized(peer, {.counted = false});
  return manifest_in(text_in(text.at(0).view().data, at::kCPU), peer);
}

void receive_parcel(Communicator& comm, const Shipment& shipment, int peer, Format format) {
  comm.recv(QuantizedViews(shipment.exact()), peer, {.format = format});
  for (const auto& [dtype, list] : shipment.lossy())
    comm.recv(Tensors(list), peer, {.format = format});
  shipment.finish();
}

}  // namespace qccl::pytorch
