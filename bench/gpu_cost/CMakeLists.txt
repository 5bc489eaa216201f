find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

# The very objects of the CUDA and NCCL components, with counters in place of the kernels and of
# NVIDIA's libraries.
add_library(qccl_gpu_cost STATIC counted_rank.cpp cuda.cpp nccl.cpp
  $<TARGET_OBJECTS:qccl_nccl> "$<FILTER:$<TARGET_OBJECTS:qccl_cuda>,EXCLUDE,\\.cu\\.o>")
target_include_directories(qccl_gpu_cost PUBLIC .. ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_include_directories(qccl_gpu_cost SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
target_link_libraries(qccl_gpu_cost PUBLIC qccl::qccl ${CMAKE_DL_LIBS})

add_executable(qccl-gpu-cost main.cpp)
target_compile_options(qccl-gpu-cost PRIVATE -O0)
target_link_libraries(qccl-gpu-cost PRIVATE
  qccl_gpu_cost qccl_perf CLI11::CLI11 nlohmann_json::nlohmann_json)
