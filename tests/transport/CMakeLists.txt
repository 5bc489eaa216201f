# One contract, linked with each transport's way to make a world. The Gloo and MPI programs stay
# apart so that each needs only its own library.
add_library(transport_contract OBJECT contract.cpp)
target_link_libraries(transport_contract PUBLIC qccl_test_support)

qccl_test(test_transport_local local.cpp)
target_link_libraries(test_transport_local PRIVATE transport_contract)

qccl_test(test_transport_shm shm.cpp)
target_link_libraries(test_transport_shm PRIVATE transport_contract)

if(TARGET qccl::gloo)
  qccl_test(test_transport_gloo gloo.cpp)
  target_link_libraries(test_transport_gloo PRIVATE transport_contract qccl::gloo)
  qccl_test(test_transport_shm_processes shm_processes.cpp)
  target_link_libraries(test_transport_shm_processes PRIVATE qccl::gloo)
endif()

if(TARGET qccl::mpi)
  add_executable(test_transport_mpi mpi.cpp)
  target_link_libraries(test_transport_mpi PRIVATE transport_contract qccl::mpi)
  qccl_mpi_test(test_transport_mpi RANKS 3 COMMAND test_transport_mpi)
  qccl_mpi_test(test_transport_mpi_funneled RANKS 2 COMMAND test_transport_mpi funneled)

  add_executable(test_mpi_application mpi_application.cpp)
  target_link_libraries(test_mpi_application PRIVATE qccl::qccl qccl::mpi)
  foreach(scenario single funneled serialized multiple tags exhaustion session)
    qccl_mpi_test(test_mpi_application.${scenario} RANKS 2 COMMAND test_mpi_application ${scenario})
    set_tests_properties(test_mpi_application.${scenario}.2 PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 120)
  endforeach()
  qccl_mpi_test(test_mpi_application.hosts RANKS 3 COMMAND test_mpi_application hosts)
endif()
