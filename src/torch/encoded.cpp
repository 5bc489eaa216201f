#include "torch/encoded.hpp"

#include <c10/core/DeviceGuard.h>

#include "qccl/encode.hpp"
#include "torch/gpu.hpp"
#include "torch/gpu_call.hpp"
#include "torch/letter.hpp"

namespace qccl::pytorch {
namespace {

OnGpu way_to(const at::Tensor& tensor) {
  const std::optional<c10::Stream> stream = current_stream(tensor.device());
  return stream ? on_gpu(*stream) : OnGpu{};
}

}  // namespace

ExactReason why_transfer_is_exact(Communicators& group, const at::Tensor& tensor, Format format,
                                  int peer) {
  if (format.encoding == Encoding::exact) return nullptr;
  const Communicator& host = group.host();
  const DType dtype = core_dtype(tensor.scalar_type());
  const ExactReason reason = why_exact(Collective::send, dtype, Op::sum, format, tensor.nbytes(), 2,
                                       group.exact_below_bytes());
  if (reason != nullptr || !format.adaptive) return reason;
  // What the host has measured is the speed of its network.
  const bool networked = !group.on_nccl(tensor.device()) && !host.shares_memory(peer);
  if (!networked && host.config().link_speed == 0) return &ExactCalls::link;
  return host.why_exact(Collective::send, dtype, Op::sum, format, tensor.nbytes(), Device::cpu);
}

std::size_t encoded_size(std::int64_t count, Format format) {
  const float value = 0;
  return encoded_bytes(TensorView(&value, {count}, {0}), format);
}

at::Tensor room_for_encoded(const at::Tensor& values, Format format) {
  const auto size = static_cast<std::int64_t>(encoded_bytes(view_of(values), format));
  return at::empty({size}, values.options().dtype(at::kByte));
}

at::Tensor encode_tensor(const at::Tensor& values, Format format) {
  const c10::DeviceGuard guard(values.device());
  at::Tensor encoded = room_for_encoded(values, format);
  encode(view_of(values), format, bytes_in(encoded), way_to(values));
  return encoded;
}

void decode_tensor(std::span<const std::byte> encoded, Format format, const at::Tensor& values) {
  const c10::DeviceGuard guard(values.device());
  decode(encoded, format, view_of(values), way_to(values));
}

}  // namespace qccl::pytorch
