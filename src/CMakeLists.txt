add_library(qccl STATIC)
add_library(qccl::qccl ALIAS qccl)
target_compile_features(qccl PUBLIC cxx_std_20)
target_include_directories(qccl PRIVATE . PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(qccl PUBLIC Threads::Threads PRIVATE hwy::hwy)
qccl_install(qccl qccl Threads::Threads)
qccl_precompile(qccl)

foreach(part format tensor codec lossless delta quantized pack plan protocol transport engine communicator)
  add_subdirectory(${part})
endforeach()
if(NOT QCCL_WHEEL)  # The extension does not use the C API.
  add_subdirectory(c)
endif()
if(QCCL_HAS_MPI AND QCCL_INSTALL)
  add_subdirectory(pmpi)
endif()
