#include "torch/quantizer.hpp"

#include <ATen/quantized/QTensorImpl.h>
#include <ATen/quantized/Quantizer.h>

#include "support/hash.hpp"
#include "support/text.hpp"

namespace qccl::pytorch {
namespace {

std::uint64_t digest_of(const at::Tensor& scale, const at::Tensor& zero_point) {
  const auto hash = [](const at::Tensor& part) {
    const at::Tensor on_host = part.cpu();
    return detail::hash_bytes({static_cast<const std::byte*>(on_host.data_ptr()), part.nbytes()});
  };
  return 3 * hash(scale) + hash(zero_point);
}

/// PyTorch offers no way from a tensor to its aliases, only their number.
bool has_aliases(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  // The storage's Python object, which torch.save leaves behind, is an owner but not a tensor.
  const bool in_python = storage.unsafeGetStorageImpl()->pyobj_slot()->load_pyobj() != nullptr;
  return storage.use_count() > (in_python ? 2U : 1U);
}

}  // namespace

Parameters Parameters::of(const at::Tensor& tensor) {
  if (const char* defect = quantizer_defect(tensor)) detail::reject(defect);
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

Parameters Parameters::for_receiving(const at::Tensor& tensor, Header header) {
  const auto empty = [&](at::ScalarType dtype) {
    return at::empty({header.axis >= 0 ? tensor.size(header.axis) : 1},
                     at::device(tensor.device()).dtype(header.floats ? at::kFloat : dtype));
  };
  return {header, empty(at::kDouble), empty(at::kLong)};
}

void Parameters::give_to(const at::Tensor& tensor) const {
  const at::ScalarType dtype = tensor.scalar_type();
  at::set_quantizer_(
      tensor, header.axis < 0
                  ? at::make_per_tensor_affine_quantizer(scale.item<double>(),
                                                         zero_point.item<std::int64_t>(), dtype)
                  : at::make_per_channel_affine_quantizer(scale, zero_point, header.axis, dtype));
}

const char* quantizer_defect(const at::Tensor& tensor) {
  const at::Quantizer* quantizer = at::get_qtensorimpl(tensor)->quantizer().get();
  if (dynamic_cast<const at::UnknownQuantizer*>(quantizer) != nullptr) {
    return "it is an empty placeholder, with no scale or zero point";
  }
  return nullptr;
}

at::Tensor codes_in(const at::Tensor& tensor) {
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(),
                       at::device(tensor.device()).dtype(c10::toUnderlying(tensor.scalar_type())));
}

void check_no_aliases(const at::Tensor& output) {
  if (!has_aliases(output)) return;
  detail::reject(
      "the output shares its memory with another tensor, which would keep the old scale and zero "
      "point; views, .data and the values of state_dict() do that, so pass the tensor itself with "
      "none of those alive, or a clone");
}

void check_can_take(const at::Tensor& output, Parameters::Header arriving) {
  const bool placeholder = quantizer_defect(output) != nullptr;
  if (!placeholder && has_aliases(output) && Parameters::of(output).header != arriving) {
    check_no_aliases(output);
  }
}

void assign_quantized(const at::Tensor& output, const at::Tensor& source) {
  Parameters parameters = Parameters::of(source);
  check_can_take(output, parameters.header);
  codes_in(output).copy_(codes_in(source));
  parameters.scale = parameters.scale.to(output.device());
  parameters.zero_point = parameters.zero_point.to(output.device());
  parameters.give_to(output);
}

}  // namespace qccl::pytorch
