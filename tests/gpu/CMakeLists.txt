if(NOT TARGET qccl::nccl)
  return()
endif()
include_directories(. ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
include_directories(SYSTEM ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})

# The cases that only a GPU has. They link no CUDA library, so one build serves both launchers.
add_library(qccl_gpu_cases OBJECT rig.cpp cases/errors.cpp cases/graphs.cpp cases/streams.cpp)
target_link_libraries(qccl_gpu_cases PUBLIC qccl_conformance)
target_compile_options(qccl_gpu_cases PRIVATE -O0)

# qccl_gpu_program(NAME LIBRARY SOURCES...)
function(qccl_gpu_program name library)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE qccl_gpu_cases qccl_conformance ${library})
endfunction()

qccl_gpu_program(qccl_conformance_gpu qccl::nccl main.cpp processes.cpp)
foreach(transport nccl local)
  add_test(NAME gpu.${transport} COMMAND qccl_conformance_gpu ${transport} 2 GPU:)
  set_tests_properties(gpu.${transport} PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu TIMEOUT 900)
endforeach()

if(TARGET qccl_test_support)
  qccl_test(no_gpu_test no_gpu_test.cpp)
  target_link_libraries(no_gpu_test PRIVATE qccl::nccl)
  set_tests_properties(no_gpu_test PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
endif()

# The transports on the simulator. Unoptimized, each wait in their source is one call.
file(GLOB_RECURSE transports CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cuda/transport/*.cpp)
set_source_files_properties(${transports} PROPERTIES COMPILE_OPTIONS -O0)
add_library(qccl_simulated STATIC ${transports} ${PROJECT_SOURCE_DIR}/cuda/codec/runtime.cpp
  simulator/codec.cpp simulator/machine.cpp simulator/memory.cpp simulator/nccl.cpp
  simulator/streams.cpp)
target_link_libraries(qccl_simulated PUBLIC qccl::qccl ${CMAKE_DL_LIBS})

qccl_gpu_program(qccl_conformance_simulated qccl_simulated simulated_main.cpp)
foreach(run nccl.2 nccl.3 nccl.4 local.3)
  string(REPLACE . ";" arguments ${run})
  add_test(NAME simulated.${run} COMMAND qccl_conformance_simulated ${arguments})
  set_tests_properties(simulated.${run} PROPERTIES LABELS conformance TIMEOUT 600)
endforeach()
add_test(NAME simulated.shm.3 COMMAND qccl_conformance_simulated local --shm 3 GPU: C2:)
set_tests_properties(simulated.shm.3 PROPERTIES LABELS conformance TIMEOUT 600)

qccl_gpu_program(simulated_waits_test qccl_simulated waits_main.cpp)
target_compile_definitions(simulated_waits_test PRIVATE
  QCCL_TRANSPORT_SOURCE="${PROJECT_SOURCE_DIR}/cuda/transport")
add_test(NAME simulated_waits_test COMMAND simulated_waits_test)

if(TARGET qccl_perf)
  # The simulator's ranks must share a process.
  set(perf ${PROJECT_SOURCE_DIR}/bench/perf)
  add_executable(qccl-perf-simulated
    ${perf}/main.cpp ${perf}/cuda.cpp ${perf}/nccl.cpp ${perf}/no_gloo.cpp ${perf}/no_mpi.cpp)
  target_compile_definitions(qccl-perf-simulated PRIVATE run_processes=run_threads)
  target_link_libraries(qccl-perf-simulated PRIVATE qccl_perf qccl_simulated)
  add_test(NAME simulated_perf_test
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/perf_test.sh $<TARGET_FILE:qccl-perf-simulated>)
endif()

add_executable(cuda_example_simulated ${PROJECT_SOURCE_DIR}/examples/cuda/all_reduce.cpp)
target_link_libraries(cuda_example_simulated PRIVATE qccl_simulated)
add_test(NAME cuda_example_simulated COMMAND cuda_example_simulated)
