#pragma once

#include <memory>

#include "qccl/device.hpp"

namespace qccl {

namespace detail {
class Codec;
}

/// The way to a GPU's tensors, from `qccl::cuda::on(stream)`. Without one, all must be on the host.
struct OnGpu {
  std::shared_ptr<detail::Codec> codec;
  Stream stream = nullptr;
};

}  // namespace qccl
