# The CUDA codec's kernels and launch logic, built by the host's compiler: it needs no toolkit.
add_library(qccl_emulated_cuda_codec STATIC
  emulated_codec.cpp ${PROJECT_SOURCE_DIR}/cuda/codec/kernel_codec.cpp)
target_include_directories(qccl_emulated_cuda_codec PUBLIC
  .. ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(qccl_emulated_cuda_codec PUBLIC qccl::qccl)

# Compares any codec with the CPU's. It needs no test framework.
add_library(qccl_codec_twins STATIC compare_plain.cpp compare_quantized.cpp twins.cpp)
target_include_directories(qccl_codec_twins PUBLIC .. ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(qccl_codec_twins PUBLIC qccl::qccl)

qccl_test(cuda_emulation_test emulation_test.cpp)
target_link_libraries(cuda_emulation_test PRIVATE qccl_emulated_cuda_codec qccl_codec_twins)
set_property(TEST cuda_emulation_test APPEND PROPERTY LABELS sanitize)
