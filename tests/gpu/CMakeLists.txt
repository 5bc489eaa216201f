if(NOT TARGET qccl::nccl)
  # They need no GPU, but they do need the headers of CUDA and NCCL.
  foreach(test simulated gpu_cost_test)
    add_test(NAME ${test} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: built without CUDA or NCCL")
    set_tests_properties(${test} PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  endforeach()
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

if(TARGET qccl_gpu_cost)
  qccl_test(gpu_cost_test cost_test.cpp)
  target_link_libraries(gpu_cost_test PRIVATE qccl_gpu_cost)
  add_test(NAME gpu_cost_program COMMAND qccl-gpu-cost all_reduce --hosts 8 --gpus 8 --bytes 25M --format int8)
  set_tests_properties(gpu_cost_program PROPERTIES PASS_REGULAR_EXPRESSION
    [[^{"groups":5,"sends":28,"receives":28,"collectives":1,"kernels":3,"peers":14,]])
endif()

# The transports on the simulator. Unoptimized, each wait in their source is one call.
file(GLOB_RECURSE transports CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cuda/transport/*.cpp)
set_source_files_properties(${transports} PROPERTIES COMPILE_OPTIONS -O0)
add_library(qccl_simulated STATIC ${transports} ${PROJECT_SOURCE_DIR}/cuda/codec/runtime.cpp
  simulator/codec.cpp simulator/machine.cpp simulator/memory.cpp simulator/nccl.cpp
  simulator/streams.cpp)
target_link_libraries(qccl_simulated PUBLIC qccl::qccl ${CMAKE_DL_LIBS})

qccl_gpu_program(qccl_conformance_simulated qccl_simulated simulated_main.cpp)

# qccl_simulated_test(NAME ARGUMENTS...)
function(qccl_simulated_test name)
  add_test(NAME simulated.${name} COMMAND qccl_conformance_simulated ${ARGN})
  set_tests_properties(simulated.${name} PROPERTIES LABELS conformance TIMEOUT 600)
endfunction()
qccl_simulated_test(nccl.2 nccl 2)
qccl_simulated_test(nccl.4 nccl 4)
qccl_simulated_test(nvlink.3 nccl --nvlink 3)
qccl_simulated_test(nccl.7 nccl 7 hosts:)
qccl_simulated_test(local.3 local 3)
qccl_simulated_test(shm.3 local --shm 3 GPU: C2:)
qccl_simulated_test(local.lossless.3 local 3 GPU: C2: C10 hosts:)
set_property(TEST simulated.local.lossless.3 PROPERTY ENVIRONMENT QCCL_LOSSLESS=1)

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
