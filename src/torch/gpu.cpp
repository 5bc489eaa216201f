#include "qccl/cuda.hpp"
#include "qccl/nccl.hpp"
#include "torch/communicators.hpp"
#include "torch/patience.hpp"

namespace qccl::pytorch {

std::unique_ptr<Transport> gpu_transport(std::unique_ptr<Transport> host, GpuRoute route) {
  if (route == GpuRoute::host) return with_cuda(std::move(host));
  Config config = Patience::config();
  config.shared_memory = false;
  Communicator bootstrap(std::move(host), config);
  return nccl_transport(bootstrap);
}

}  // namespace qccl::pytorch
