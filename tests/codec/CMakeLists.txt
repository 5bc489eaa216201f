# It takes only declarations from the library, and links none of its code.
add_library(qccl_oracle STATIC ../support/oracle.cpp ../support/lossless_oracle.cpp)
target_include_directories(qccl_oracle PUBLIC .. ${PROJECT_SOURCE_DIR}/include
                                              ${PROJECT_SOURCE_DIR}/src
                                       PRIVATE ${PROJECT_SOURCE_DIR})

qccl_test(codec_test bytes_test.cpp copy_test.cpp dlpack_test.cpp format_test.cpp functions_test.cpp
                     fuse_test.cpp harness.cpp range_test.cpp reduce_test.cpp)
target_sources(codec_test PRIVATE delta_test.cpp lossless_test.cpp)
target_include_directories(codec_test SYSTEM PRIVATE ${PROJECT_SOURCE_DIR}/third_party)
target_link_libraries(codec_test PRIVATE qccl_oracle hwy::hwy)
