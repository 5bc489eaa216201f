add_library(qccl)
add_library(qccl::qccl ALIAS qccl)
target_compile_features(qccl PUBLIC cxx_std_20)
target_include_directories(qccl PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE .)
target_link_libraries(qccl PUBLIC Threads::Threads PRIVATE hwy::hwy)

foreach(part tensor format codec quantized pack plan engine communicator transport)
  add_subdirectory(${part})
endforeach()
