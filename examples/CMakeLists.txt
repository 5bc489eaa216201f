# A project of its own: copy it anywhere, and point CMAKE_PREFIX_PATH at an installed qccl.
cmake_minimum_required(VERSION 3.22)
project(qccl_examples LANGUAGES CXX)

option(QCCL_EXAMPLE_TRAINER "Build the trainer, which needs MPI, OpenBLAS and zlib" ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
enable_testing()

find_package(qccl REQUIRED)

foreach(example quantized_all_gather socket_transport)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE qccl::qccl)
  add_test(NAME ${example} COMMAND ${example})
endforeach()

if(QCCL_EXAMPLE_TRAINER)
  find_package(qccl REQUIRED COMPONENTS mpi)
  find_package(OpenBLAS CONFIG REQUIRED)
  find_package(ZLIB REQUIRED)

  add_executable(train train/dataset.cpp train/main.cpp train/network.cpp)
  target_include_directories(train SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
  target_link_libraries(train PRIVATE qccl::mpi ${OpenBLAS_LIBRARIES} ZLIB::ZLIB)

  add_test(NAME train COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2
    $<TARGET_FILE:train> --format int4 --feedback --epochs 1)
  set_tests_properties(train PROPERTIES
    PASS_REGULAR_EXPRESSION "2 ranks.*test accuracy 8[0-9]\\.[0-9]+%, 7\\.[0-9]x fewer bytes")
  # Lets Open MPI 4 and 5 run as root and on one core.
  set_property(TEST train PROPERTY ENVIRONMENT
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
endif()
