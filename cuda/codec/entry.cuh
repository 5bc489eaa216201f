#pragma once

#include "cuda/codec/catalog.hpp"
#include "cuda/codec/kernels.hpp"

namespace qccl::detail::gpu {

struct Warp {
  template <std::size_t size>
  QCCL_KERNEL std::array<Int, size> max(std::array<Int, size> x,
                                        [[maybe_unused]] unsigned width) const {
#ifdef __CUDA_ARCH__
    // The width is the same in a whole launch, and lanes that have returned are not waited for.
    QCCL_UNROLLED
    for (unsigned distance = 1; distance < max_block / lane_values; distance *= 2) {
      if (distance >= width) break;
      for_each(x, [&](int k) { x[k] = scalar::max(x[k], __shfl_xor_sync(~0U, x[k], distance)); });
    }
#endif
    return x;
  }
};

template <class Kernel>
constexpr int occupancy_of() {
  if constexpr (requires { Kernel::occupancy; })
    return Kernel::occupancy;
  else
    return 4;
}

/// Without __grid_constant__, indexing the argument would copy it to each thread's stack.
template <class Kernel>
__global__ void __launch_bounds__(tile_threads, occupancy_of<Kernel>())
    entry(const __grid_constant__ typename Kernel::Arguments arguments) {
  Warp warp;
  Kernel::run(arguments, {std::size_t{blockIdx.x} * tile_threads + threadIdx.x, blockIdx.y}, warp);
}

struct CompiledCatalog {
  template <class Kernel>
  void add(KernelKey key) {
    static_assert(sizeof(typename Kernel::Arguments) <= 4096, "the limit of every CUDA version");
    kernels.emplace(key, reinterpret_cast<const void*>(&entry<Kernel>));
  }

  Kernels& kernels;
};

}  // namespace qccl::detail::gpu
