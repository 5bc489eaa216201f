#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "codec/codec.hpp"
#include "quantized/layout.hpp"
#include "support/text.hpp"

namespace qccl::detail {

/// Where a free function runs. It reaches tensors only through here, so one body serves all
/// devices.
struct DeviceStream {
  Codec& codec;
  Device device = Device::cpu;
  Stream stream = nullptr;
  /// How many fp32 elements of a strided view pass through scratch at a time. Even.
  std::size_t chunk = std::size_t{1} << 15;

  /// For an operation whose call writes `output_bytes` in all.
  Launch launch(std::size_t output_bytes = 0) const { return output_launch(stream, output_bytes); }

  /// The bytes at `data`, where the host can read them: in place, or else copied into `spare`.
  std::span<const std::byte> fetch(const std::byte* data, std::size_t bytes,
                                   std::vector<std::byte>& spare) const;

  /// Throws ArgumentError if the view has elements on another device.
  void check_device(const TensorView& view, const Name& name) const;
  void check_device(const QuantizedView& view, const Name& name) const;
};

inline DeviceStream on_host() { return {*cpu_codec()}; }

}  // namespace qccl::detail
