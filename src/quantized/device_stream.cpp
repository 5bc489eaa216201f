#include "quantized/device_stream.hpp"

namespace qccl::detail {

std::span<const std::byte> DeviceStream::fetch(const std::byte* data, std::size_t bytes,
                                               std::vector<std::byte>& spare) const {
  if (device == Device::cpu || bytes == 0) return {data, bytes};
  spare.resize(bytes);
  codec.copy(data, spare.data(), bytes, launch());
  codec.synchronize(stream);
  return spare;
}

void DeviceStream::check_device(const TensorView& view, const Name& name) const {
  if (view.count() == 0 || view.device() == device) return;
  reject(name, device == Device::cpu ? " is in CUDA memory, and this function takes host tensors"
                                     : " is in host memory, and this function takes CUDA tensors");
}

void DeviceStream::check_device(const QuantizedView& view, const Name& name) const {
  for (const TensorView* part : members_of(view)) check_device(*part, name);
}

}  // namespace qccl::detail
