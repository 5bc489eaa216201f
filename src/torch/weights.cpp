#include "torch/weights.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "torch/gpu.hpp"

namespace qccl::pytorch {
namespace {

/// The core's views of state dicts, and the way to the GPU that holds some of them.
class StateViews {
 public:
  Weights of(const StateParts& state) {
    Weights weights;
    for (const auto& [key, parts] : state) {
      for (std::size_t i = 0; i < parts.size(); ++i) {
        const Codes& part = parts[i];
        // What gives a part its meaning does not move, so it is in the name, which must match.
        std::string name = key;
        if (!part.description.empty()) name += detail::concat(" part ", i, " ", part.description);
        add(weights, name, part.data);
        name += part.grouping();
        if (part.scale) add(weights, name + " scale", *part.scale);
        if (part.zero_point) add(weights, name + " zero point", *part.zero_point);
        if (part.tensor_scale) add(weights, name + " tensor scale", *part.tensor_scale);
      }
    }
    return weights;
  }

  OnGpu gpu() const {
    if (!device_) return {};
    return on_gpu(c10::impl::VirtualGuardImpl(device_->type()).getStream(*device_));
  }

 private:
  void add(Weights& weights, std::string name, const at::Tensor& tensor) {
    // The core sees these as bytes or as pairs of floats, and could not tell them apart.
    const at::ScalarType dtype = tensor.scalar_type();
    if (tensor.is_complex() || core_dtype(dtype) == DType::byte) name += " of " + name_of(dtype);
    if (tensor.is_cuda() && !device_) device_ = tensor.device();
    const char* defect = nullptr;
    if (tensor.is_cuda() && tensor.device() != device_) {
      defect = "is on a second GPU: give each GPU's tensors a call of their own";
    } else if (tensor.is_quantized()) {
      defect = "has a quantized dtype, whose scale is in no tensor: pass a qccl.Quantized";
    }
    weights.emplace(name, defect != nullptr ? TensorView::rejected(defect) : view_of(tensor));
  }

  std::optional<c10::Device> device_;
};

}  // namespace

at::Tensor delta_between(const StateParts& before, const StateParts& after) {
  StateViews views;
  const Weights old = views.of(before), next = views.of(after);
  const auto delta = std::make_shared<std::vector<std::byte>>(encode_delta(old, next, views.gpu()));
  return at::from_blob(delta->data(), {std::ssize(*delta)}, [delta](void* /*data*/) {}, at::kByte);
}

void apply_delta_to(const StateParts& state, const at::Tensor& delta) {
  if (delta.scalar_type() != at::kByte || delta.dim() != 1) {
    detail::reject("apply_delta: the delta is ", name_of(delta.scalar_type()), " of shape ",
                   delta.sizes(), ": expected the vector of uint8 that encode_delta gave");
  }
  StateViews views;
  const Weights weights = views.of(state);
  apply_delta(weights, bytes_in(delta.cpu().contiguous()), views.gpu());
}

std::pair<std::size_t, std::size_t> update_weights(std::shared_ptr<WeightSync> sync,
                                                   Backend& backend, StateParts state, int source,
                                                   const std::string& fault) {
  // After an interrupt, a worker may still be using all this when the caller has left.
  struct Update {
    std::shared_ptr<WeightSync> sync;
    StateParts state;
    std::string defect;
    Weights weights;
    OnGpu gpu;
    WeightSync::Report report;
  };
  const auto update = std::make_shared<Update>(Update{std::move(sync), std::move(state), fault});
  StateViews views;
  update->weights = views.of(update->state);
  try {
    update->gpu = views.gpu();
  } catch (const ArgumentError& error) {
    update->defect = error.what();
  }
  if (!update->defect.empty()) {
    update->defect.insert(0, "cannot move: ");
    update->weights = {{"the state", TensorView::rejected(update->defect.c_str())}};
  }

  // The task has no tensors, so that its bytes take the host's link wherever the weights are.
  backend.group().submit(
      {"qccl:weight_sync", c10d::OpType::BROADCAST, {}, {}, false},
      {.opening = Collective::all_reduce}, {}, [update, source](const Call& call, const Task&) {
        update->report = update->sync->update(call.comm, update->weights, source, update->gpu);
      });
  return {update->report.sent_bytes, update->report.mended_bytes};
}

}  // namespace qccl::pytorch
