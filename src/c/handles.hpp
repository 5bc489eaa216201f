#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "c/guard.hpp"
#include "qccl/communicator.hpp"
#include "qccl/delta.hpp"
#include "qccl/qccl.h"

// What the C API's opaque types are.

struct qccl_transport {
  std::unique_ptr<qccl::Transport> transport;
};

struct qccl_comm : qccl::Communicator {};
struct qccl_feedback : qccl::ErrorFeedback {};
struct qccl_equalizer : qccl::Equalizer {};
struct qccl_weight_sync : qccl::WeightSync {};

/// The core does not link CUDA, so it reaches the functions of qccl::cuda through this.
struct qccl_gpu {
  using FromValues = void(const qccl::TensorView&, const qccl::QuantizedView&, qccl::Stream);

  qccl::OnGpu on;
  qccl::QuantizedTensor (*quantize)(const qccl::TensorView&, const qccl::Scheme&, qccl::Stream);
  FromValues *calibrate, *quantize_into, *quantize_dynamic;
  void (*dequantize)(const qccl::QuantizedView&, const qccl::TensorView&, qccl::Stream);
  std::span<std::byte> (*pack)(const qccl::QuantizedViews&, std::span<std::byte>, qccl::Stream);
  std::vector<qccl::QuantizedView> (*unpack)(std::span<const std::byte>, qccl::Stream);
};

namespace qccl::detail::c {

template <class Comm>
Comm& communicator(Comm* comm) {
  return given(comm, "the communicator");
}

inline OnGpu on(const qccl_gpu* gpu) { return gpu != nullptr ? gpu->on : OnGpu{}; }

/// The transport of a handle, which is freed.
inline std::unique_ptr<Transport> take(qccl_transport* handle) {
  const std::unique_ptr<qccl_transport> owner(handle);
  return std::move(given(handle, "the transport").transport);
}

}  // namespace qccl::detail::c
