# A project that builds qccl from source as a part of itself. `run` drives it.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

cmake_path(SET checkout NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../)
if(METHOD STREQUAL "FetchContent")
  include(FetchContent)
  FetchContent_Declare(qccl SOURCE_DIR ${checkout})
  FetchContent_MakeAvailable(qccl)
else()
  add_subdirectory(${checkout} qccl)
endif()

if(TARGET qccl_test_support OR TARGET qccl-perf)
  message(FATAL_ERROR "qccl added its tests or benchmarks to a project that did not ask for them")
endif()

add_executable(consumer ${checkout}/examples/quantized_all_gather.cpp)
target_link_libraries(consumer PRIVATE qccl::qccl qccl::mpi qccl::gloo)
