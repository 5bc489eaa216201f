find_package(Threads REQUIRED)

find_package(hwy 1.0 CONFIG QUIET)
if(NOT TARGET hwy::hwy)
  message(STATUS "qccl: Highway is not installed; fetching it")
  include(FetchContent)
  foreach(part CONTRIB EXAMPLES TESTS)
    set(HWY_ENABLE_${part} OFF CACHE BOOL "")
  endforeach()
  FetchContent_Declare(highway
    GIT_REPOSITORY https://github.com/google/highway.git GIT_TAG 1.3.0 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(highway)
  if(NOT TARGET hwy::hwy)
    add_library(hwy::hwy ALIAS hwy)
  endif()
endif()

set(MPI_CXX_SKIP_MPICXX ON)
qccl_optional(MPI MPI COMPONENTS CXX)
qccl_optional(GLOO Gloo CONFIG)

qccl_optional(CUDA CUDAToolkit 12.0)
if(QCCL_HAS_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # The PTX for 90 serves later GPUs.
  endif()
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})  # It need not be on the PATH.
  endif()
  enable_language(CUDA)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has C++20.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  endif()

  list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
  # Before 2.27, a thread can have only one non-blocking group under way.
  qccl_optional(NCCL NCCL 2.27)
elseif(QCCL_NCCL MATCHES "^([Oo][Nn]|TRUE|YES|1)$")
  message(FATAL_ERROR "QCCL_NCCL is ON, but it needs the CUDA component")
endif()
