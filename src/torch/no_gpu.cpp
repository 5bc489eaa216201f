#include "support/text.hpp"
#include "torch/communicators.hpp"

namespace qccl::pytorch {

std::unique_ptr<Transport> gpu_transport(std::unique_ptr<Transport> /*host*/, GpuRoute /*route*/) {
  detail::reject(
      "a tensor is on a GPU, but qccl was built without CUDA; reinstall it with the CUDA toolkit "
      "and NCCL present");
}

}  // namespace qccl::pytorch
