find_package(benchmark REQUIRED)

add_executable(qccl-codec-bench main.cpp)
target_include_directories(qccl-codec-bench PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(qccl-codec-bench PRIVATE qccl::qccl hwy::hwy benchmark::benchmark)

add_executable(qccl-awkward-bench awkward.cpp)
target_include_directories(qccl-awkward-bench PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(qccl-awkward-bench PRIVATE qccl::qccl)
