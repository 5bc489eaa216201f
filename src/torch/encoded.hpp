#pragma once

#include "torch/communicators.hpp"
#include "torch/task.hpp"

// For a lossy transfer that no communicator carries: a tensor's encoded form, as uint8 on its own
// device. It has the bits that a communicator would send. A GPU does the work on its current
// stream.
namespace qccl::pytorch {

/// Why a transfer of the tensor to `peer` travels exact although it names `format`, or null.
ExactReason why_transfer_is_exact(Communicators& group, const at::Tensor& tensor, Format format,
                                  int peer);

/// Of `count` values.
std::size_t encoded_size(std::int64_t count, Format format);

at::Tensor room_for_encoded(const at::Tensor& values, Format format);
at::Tensor encode_tensor(const at::Tensor& values, Format format);
void decode_tensor(std::span<const std::byte> encoded, Format format, const at::Tensor& values);

}  // namespace qccl::pytorch
