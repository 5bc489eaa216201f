qccl_test(quantized_test ../support/allocations.cpp kernels_test.cpp oracle.cpp pack_test.cpp
                         permuted_test.cpp quantize_test.cpp)
target_include_directories(quantized_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(quantized_test PRIVATE hwy::hwy)
