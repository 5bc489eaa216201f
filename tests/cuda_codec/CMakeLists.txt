# The CUDA codec's kernels and launch logic, built by the host's compiler: it needs no toolkit.
add_library(qccl_emulated_cuda_codec STATIC
  emulated_codec.cpp ${PROJECT_SOURCE_DIR}/cuda/codec/kernel_codec.cpp
  ${PROJECT_SOURCE_DIR}/cuda/codec/runs.cpp)
target_include_directories(qccl_emulated_cuda_codec PUBLIC
  .. ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(qccl_emulated_cuda_codec PUBLIC qccl::qccl)

# Compares any codec with the CPU's. It needs no test framework.
add_library(qccl_codec_twins STATIC
  compare_equalizer.cpp compare_plain.cpp compare_quantized.cpp functions.cpp twins.cpp)
target_include_directories(qccl_codec_twins PUBLIC .. ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(qccl_codec_twins PUBLIC qccl::qccl)

qccl_test(cuda_emulation_test coder_test.cpp emulation_test.cpp)
target_link_libraries(cuda_emulation_test PRIVATE qccl_emulated_cuda_codec qccl_codec_twins)
set_property(TEST cuda_emulation_test APPEND PROPERTY LABELS sanitize)

if(NOT TARGET qccl::cuda)
  return()
endif()

add_executable(cuda_gpu_test gpu_main.cpp)
target_link_libraries(cuda_gpu_test PRIVATE qccl::cuda qccl_codec_twins)
add_test(NAME cuda_gpu_test COMMAND cuda_gpu_test)
set_tests_properties(cuda_gpu_test PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)

qccl_test(cuda_no_gpu_test no_gpu_test.cpp)
target_include_directories(cuda_no_gpu_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(cuda_no_gpu_test PRIVATE qccl::cuda)
set_tests_properties(cuda_no_gpu_test PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)

# No kernel spills registers or uses local memory on the GPUs that they are sized for. ptxas is the
# judge, as not every toolkit has cuobjdump; in the build, that would stop users of other GPUs.
foreach(half format tensor)
  add_test(NAME cuda_${half}_registers_test COMMAND ${CMAKE_CUDA_COMPILER}
    -std=c++20 -DNDEBUG ${QCCL_NVCC_OPTIONS}
    -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
    -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90
    --fatbin -o ${half}.fatbin
    -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error
    ${PROJECT_SOURCE_DIR}/cuda/codec/${half}_kernels.cu)
endforeach()
