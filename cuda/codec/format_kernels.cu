#include "cuda/codec/entry.cuh"

namespace qccl::detail::gpu {

void add_format_kernels(Kernels& to) {
  CompiledCatalog catalog{to};
  list_format_kernels(catalog);
}

}  // namespace qccl::detail::gpu
