qccl_add_component(cuda
  codec/codec.cpp codec/format_kernels.cu codec/kernel_codec.cpp codec/runs.cpp
  codec/runtime.cpp codec/tensor_kernels.cu functions.cpp
  # The static runtime looks for the driver on first use, so a program loads without one.
  ABOVE qccl LINKS CUDA::cudart_static)
target_include_directories(qccl_cuda PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(qccl_cuda PROPERTIES CUDA_RUNTIME_LIBRARY None CUDA_STANDARD 20)
# The formats' arithmetic calls constexpr functions, and must not be contracted.
set(QCCL_NVCC_OPTIONS --fmad=false --expt-relaxed-constexpr CACHE INTERNAL "")
target_compile_options(qccl_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${QCCL_NVCC_OPTIONS}>")

add_subdirectory(transport)
add_subdirectory(c)
