#pragma once

#include <memory>
#include <string_view>

#include "codec/codec.hpp"

namespace qccl::detail {

/// The codec for the memory of one GPU, with all its kernels loaded. Throws ArgumentError if there
/// is no driver or no such GPU. Its calls work whatever the thread's current device, which they
/// keep. All but allocate and synchronize only enqueue, and can be captured in a graph; so does a
/// copy, if its host side is pinned. A sum of more terms than a kernel's argument holds (256, or 40
/// quantized tensors) borrows room for their list with cudaMallocAsync.
std::shared_ptr<Codec> cuda_codec(int device);

/// Throws an ArgumentError that starts with `what` unless `data` is null or is memory on `side`:
/// GPU `device`'s, or the host's. Managed memory is on both sides.
void check_side(std::string_view what, const void* data, Device side, int device);

}  // namespace qccl::detail
