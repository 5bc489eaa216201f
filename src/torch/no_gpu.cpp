#include "support/text.hpp"
#include "torch/gpu.hpp"

namespace qccl::pytorch {
namespace {

[[noreturn]] void reject_gpu() {
  detail::reject(
      "a tensor is on a GPU, but qccl was built without CUDA; reinstall it with the CUDA toolkit "
      "and NCCL present");
}

}  // namespace

std::unique_ptr<Transport> gpu_transport(std::unique_ptr<Transport> /*host*/, bool /*over_nccl*/) {
  reject_gpu();
}

OnGpu on_gpu(c10::Stream /*stream*/) { reject_gpu(); }

Functions gpu_functions() { reject_gpu(); }

bool is_capturing(c10::Stream /*stream*/) { reject_gpu(); }

void ignore_captures(c10::Device /*device*/) { reject_gpu(); }

}  // namespace qccl::pytorch
