cmake_minimum_required(VERSION 3.22)
project(first LANGUAGES CXX)

find_package(qccl REQUIRED COMPONENTS mpi)
add_executable(average average.cpp)
target_link_libraries(average PRIVATE qccl::mpi)
