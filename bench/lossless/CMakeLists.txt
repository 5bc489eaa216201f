add_library(qccl-lossless-bench MODULE codec.cpp)
set_target_properties(qccl-lossless-bench PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_include_directories(qccl-lossless-bench PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(qccl-lossless-bench PRIVATE qccl::qccl)
