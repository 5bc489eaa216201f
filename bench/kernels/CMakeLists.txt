add_executable(qccl-kernel-bench main.cpp stopwatch.cpp)
target_include_directories(qccl-kernel-bench PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(qccl-kernel-bench PRIVATE qccl::cuda)
