if(NOT TARGET qccl_pmpi)
  return()
endif()

# It links nothing of qccl's. Its exports let it see which calls reach MPI.
add_executable(test_pmpi application.cpp)
target_link_libraries(test_pmpi PRIVATE MPI::MPI_CXX Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(test_pmpi PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(test_pmpi qccl_pmpi)

set(preloaded env LD_PRELOAD=$<TARGET_FILE:qccl_pmpi>
  ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0)
qccl_mpi_test(test_pmpi RANKS 3 COMMAND ${preloaded} $<TARGET_FILE:test_pmpi> multiple)
qccl_mpi_test(test_pmpi_network RANKS 2
  COMMAND ${preloaded} QCCL_SHM=0 $<TARGET_FILE:test_pmpi> single)
if(QCCL_PYTHON)
  qccl_mpi_test(test_pmpi_mpi4py RANKS 2
    COMMAND ${preloaded} QCCL_FORMAT=int8 ${Python_EXECUTABLE} -m mpi4py
      ${CMAKE_CURRENT_SOURCE_DIR}/script.py)
endif()
