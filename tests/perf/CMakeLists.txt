if(NOT TARGET qccl-perf)
  return()
endif()
find_package(nlohmann_json CONFIG REQUIRED)

add_compile_definitions(QCCL_PERF_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

qccl_test(perf_test check_test.cpp network_test.cpp npy_test.cpp settings_test.cpp)
target_link_libraries(perf_test PRIVATE qccl_perf)

add_executable(perf_program_test program.cpp program_test.cpp)
target_link_libraries(perf_program_test PRIVATE qccl_test_support nlohmann_json::nlohmann_json)
target_compile_options(perf_program_test PRIVATE -O0)
target_compile_definitions(perf_program_test PRIVATE
  QCCL_PERF_PROGRAM="$<TARGET_FILE:qccl-perf>" QCCL_MPIEXEC="${MPIEXEC_EXECUTABLE}")
add_dependencies(perf_program_test qccl-perf)

set(tags local)
foreach(transport mpi gloo)
  if(TARGET qccl::${transport})
    list(APPEND tags ${transport})
  endif()
endforeach()
if(TARGET qccl::mpi AND TARGET qccl::gloo)
  list(APPEND tags mpi-and-gloo)
endif()
foreach(tag IN LISTS tags)
  add_test(NAME perf_program_test.${tag} COMMAND perf_program_test [${tag}])
  set_tests_properties(perf_program_test.${tag} PROPERTIES
    ENVIRONMENT "${QCCL_MPI_TEST_ENVIRONMENT}" TIMEOUT 300)
endforeach()

add_test(NAME perf_tools_test
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tools_test.sh ${PROJECT_SOURCE_DIR}/tools $<TARGET_FILE:qccl-perf>)
set_tests_properties(perf_tools_test PROPERTIES
  ENVIRONMENT QCCL_RELAY=$<TARGET_FILE:qccl-relay> SKIP_RETURN_CODE 77 TIMEOUT 300)
