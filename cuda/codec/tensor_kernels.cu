#include "cuda/codec/entry.cuh"

namespace qccl::detail::gpu {

void add_tensor_kernels(Kernels& to) {
  CompiledCatalog catalog{to};
  list_tensor_kernels(catalog);
}

}  // namespace qccl::detail::gpu
