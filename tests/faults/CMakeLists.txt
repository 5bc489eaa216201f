qccl_test(test_faults lifetime_test.cpp limits_test.cpp)

add_library(fault_exercise OBJECT exercise.cpp)
target_include_directories(fault_exercise PUBLIC .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fault_exercise PUBLIC qccl::qccl)

add_library(fault_trials STATIC rank.cpp runner.cpp supervisor.cpp trial.cpp)
target_link_libraries(fault_trials PUBLIC fault_exercise)

# qccl_fault_test(NAME ENVIRONMENT COMMAND...)
function(qccl_fault_test name environment)
  add_test(NAME faults.${name} COMMAND ${ARGN})
  set_tests_properties(faults.${name} PROPERTIES
    ENVIRONMENT "${environment}" LABELS faults RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

if(TARGET qccl::gloo)
  add_executable(qccl_faults_gloo gloo_main.cpp)
  target_link_libraries(qccl_faults_gloo PRIVATE fault_trials qccl::gloo)
  add_executable(qccl_soak soak.cpp)
  target_link_libraries(qccl_soak PRIVATE fault_exercise qccl::gloo)
  foreach(shm 0 1)
    qccl_fault_test(soak.shm${shm}.calls QCCL_SHM=${shm} qccl_soak calls 2000)
    qccl_fault_test(soak.shm${shm}.communicators QCCL_SHM=${shm} qccl_soak communicators 40)
    qccl_fault_test(soak.shm${shm}.mebibytes QCCL_SHM=${shm} qccl_soak mebibytes 160)
    # Most of a trial is spent asleep. Those that cut a link go apart, as they may be skipped.
    qccl_fault_test(gloo.shm${shm} QCCL_SHM=${shm} qccl_faults_gloo --jobs 4 --seed 1${shm} "^[^c]")
    qccl_fault_test(gloo.shm${shm}.cut QCCL_SHM=${shm} qccl_faults_gloo --jobs 5 --seed 1${shm} ^cut)
  endforeach()
endif()

if(TARGET qccl::mpi)
  add_executable(qccl_faults_mpi mpi_main.cpp)
  target_link_libraries(qccl_faults_mpi PRIVATE fault_trials qccl::mpi)
  target_compile_definitions(qccl_faults_mpi PRIVATE QCCL_MPIEXEC="${MPIEXEC_EXECUTABLE}")
  qccl_fault_test(mpi.shm1 "QCCL_SHM=1;${QCCL_MPI_TEST_ENVIRONMENT}" qccl_faults_mpi --jobs 2
    "abort/middle|throw/(before|third)|finish")
  qccl_fault_test(mpi.shm0 "QCCL_SHM=0;${QCCL_MPI_TEST_ENVIRONMENT}" qccl_faults_mpi --jobs 2
    "(kill|stop|abort)/middle|leave/before|throw/(in_flight|third)|abort/subgroup|finish")
endif()
