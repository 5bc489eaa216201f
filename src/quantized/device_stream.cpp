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
  check_device(view.data, name);
  check_device(view.scale, name);
  check_device(view.zero_point, name);
}

void DeviceStream::check_parameters(Codes codes, const Name& name) const {
  std::vector<std::byte> scales;
  std::vector<std::byte> zero_points;
  const auto to_host = [&](std::byte*& values, DType dtype, std::vector<std::byte>& spare) {
    if (values == nullptr) return;
    values = const_cast<std::byte*>(fetch(values, bytes_of(dtype, codes.groups), spare).data());
  };
  to_host(codes.scale, codes.scale_dtype, scales);
  to_host(codes.zero_point, codes.zero_point_dtype, zero_points);
  detail::check_parameters(codes, name);
}

}  // namespace qccl::detail
