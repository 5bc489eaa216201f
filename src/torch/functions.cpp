#include "torch/functions.hpp"

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <array>

#include "qccl/pack.hpp"
#include "torch/gpu.hpp"

namespace qccl::pytorch {
namespace {

constexpr std::array<std::pair<std::string_view, Scheme>, 8> schemes{{
    {"mxfp8", mxfp8},
    {"mxfp4", mxfp4},
    {"nvfp4", nvfp4},
    {"fp8", {.codes = DType::float8_e4m3fn}},
    {"int8", {.codes = DType::int8}},
    {"uint8", {.codes = DType::uint8}},
    {"int4", {.codes = DType::int4}},
    {"uint4", {.codes = DType::uint4}},
}};

constexpr Functions host_functions{
    [](const TensorView& values, const Scheme& scheme, Stream) { return quantize(values, scheme); },
    [](const QuantizedView& input, const TensorView& values, Stream) { dequantize(input, values); },
    [](const QuantizedViews& tensors, std::span<std::byte> to, Stream) {
      return pack(tensors, to);
    },
    [](std::span<const std::byte> buffer, Stream) { return unpack(buffer); }};

/// Makes a device current, and gives the way to its tensors.
struct OnDevice {
  explicit OnDevice(c10::Device device) : guard(device) {
    if (!device.is_cuda()) return;
    call = gpu_functions();
    stream = static_cast<Stream>(
        c10::impl::VirtualGuardImpl(device.type()).getStream(device).native_handle());
  }

  c10::DeviceGuard guard;
  Functions call = host_functions;
  Stream stream = nullptr;
};

}  // namespace

Scheme scheme_named(std::string_view name) {
  std::string names;
  for (const auto& [known, scheme] : schemes) {
    if (known == name) return scheme;
    names += detail::concat(names.empty() ? "" : ", ", known);
  }
  detail::reject("quantize: there is no scheme \"", name, "\": expected one of ", names);
}

Codes quantize_tensor(const at::Tensor& values, const Scheme& scheme) {
  const OnDevice on(values.device());
  const auto result =
      std::make_shared<QuantizedTensor>(on.call.quantize(view_of(values), scheme, on.stream));
  return Codes::of(*result, values.device(), result);
}

void dequantize_tensor(const Codes& input, const at::Tensor& values) {
  const OnDevice on(values.device());
  on.call.dequantize(input.view(), view_of(values), on.stream);
}

at::Tensor pack_tensors(const std::vector<Codes>& tensors) {
  std::vector<QuantizedView> views;
  for (const Codes& tensor : tensors) {
    const at::ScalarType dtype = tensor.data.scalar_type();
    if (!tensor.packed && torch_dtype(core_dtype(dtype)) != dtype) {
      detail::reject("pack: tensors[", views.size(), "] has dtype ", name_of(dtype),
                     ", which a packed buffer cannot name");
    }
    views.push_back(tensor.view());
  }
  const c10::Device device = tensors.empty() ? at::kCPU : tensors[0].data.device();
  const OnDevice on(device);
  const std::size_t size = packed_bytes(views);
  at::Tensor buffer =
      at::empty({static_cast<std::int64_t>(size)}, at::device(device).dtype(at::kByte));
  on.call.pack(views, {static_cast<std::byte*>(buffer.data_ptr()), size}, on.stream);
  return buffer;
}

std::vector<Codes> unpack_tensors(const at::Tensor& buffer) {
  if (buffer.scalar_type() != at::kByte || buffer.dim() != 1) {
    detail::reject("unpack: the buffer is ", name_of(buffer.scalar_type()), " of shape ",
                   buffer.sizes(), ": expected the vector of uint8 that pack gave");
  }
  check_readable(view_of(buffer), "unpack: the buffer");
  // PyTorch's kernels need each element aligned.
  const bool usable = buffer.is_contiguous() &&
                      reinterpret_cast<std::uintptr_t>(buffer.data_ptr()) % alignof(double) == 0;
  const auto owner =
      std::make_shared<at::Tensor>(usable ? buffer : buffer.clone(at::MemoryFormat::Contiguous));
  const OnDevice on(buffer.device());
  std::vector<Codes> tensors;
  for (const QuantizedView& view : on.call.unpack(
           {static_cast<const std::byte*>(owner->data_ptr()), owner->nbytes()}, on.stream)) {
    tensors.push_back(Codes::of(view, buffer.device(), owner));
  }
  return tensors;
}

}  // namespace qccl::pytorch
