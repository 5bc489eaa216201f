cmake_minimum_required(VERSION 3.22)
project(qccl VERSION 0.1.0 DESCRIPTION "Collectives for quantized tensors" LANGUAGES CXX)

option(QCCL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(QCCL_BUILD_BENCHMARKS "Build qccl-perf and the codec benchmark" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Lossy results are the same everywhere only if no compiler fuses or reorders float arithmetic.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math;-ffp-contract=off>")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")

include(cmake/Dependencies.cmake)

add_subdirectory(src)
if(QCCL_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(QCCL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
