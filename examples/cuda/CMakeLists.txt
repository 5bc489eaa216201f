# A project of its own: copy it anywhere, and point CMAKE_PREFIX_PATH at an installed qccl.
cmake_minimum_required(VERSION 3.22)
project(qccl_cuda_example LANGUAGES CXX)

find_package(qccl REQUIRED COMPONENTS nccl)

add_executable(all_reduce all_reduce.cpp)
target_link_libraries(all_reduce PRIVATE qccl::nccl)
