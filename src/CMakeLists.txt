add_library(qccl)
add_library(qccl::qccl ALIAS qccl)
target_compile_features(qccl PUBLIC cxx_std_20)
target_include_directories(qccl PRIVATE . PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(qccl PUBLIC Threads::Threads PRIVATE hwy::hwy)
qccl_install(qccl qccl)
qccl_precompile(qccl)

foreach(part format tensor codec lossless delta quantized pack plan protocol transport engine communicator)
  add_subdirectory(${part})
endforeach()
