find_package(Catch2 REQUIRED)

# A static library, so that a program with a main of its own leaves this one out.
add_library(qccl_test_support STATIC support/main.cpp support/session.cpp)
target_include_directories(qccl_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(qccl_test_support PUBLIC qccl::qccl Catch2::Catch2)

# Tests spend their time compiling, not running.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O1>)
target_compile_options(qccl_test_support PRIVATE -O0)

# The programs of the tests labelled `sanitize`, which `tools/dev test` also runs under ASan.
add_custom_target(sanitized_tests)
set(sanitized_parts faults quantized transport)

function(qccl_collect_sanitized_tests)
  get_directory_property(tests TESTS)
  foreach(test IN LISTS tests)
    get_test_property(${test} LABELS labels)
    if("sanitize" IN_LIST labels AND TARGET ${test})
      add_dependencies(sanitized_tests ${test})
    endif()
  endforeach()
endfunction()

# qccl_test(NAME SOURCES...): a Catch2 program that CTest runs once.
function(qccl_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE qccl_test_support)
  add_test(NAME ${name} COMMAND ${name})
  if(part IN_LIST sanitized_parts)
    set_property(TEST ${name} APPEND PROPERTY LABELS sanitize)
  endif()
  cmake_language(DEFER CALL qccl_collect_sanitized_tests)
endfunction()

# qccl_mpi_test(NAME RANKS n... COMMAND program [arguments...])
#
# Adds the tests NAME.n, each under mpiexec. Another MPI's launcher would start n jobs of one rank,
# so the program should check its world size against QCCL_TEST_RANKS.
function(qccl_mpi_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "RANKS;COMMAND")
  list(POP_FRONT arg_COMMAND program)
  if(TARGET ${program})
    set(program $<TARGET_FILE:${program}>)
  endif()
  foreach(ranks IN LISTS arg_RANKS)
    add_test(NAME ${name}.${ranks}
      COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} ${MPIEXEC_PREFLAGS}
        ${program} ${MPIEXEC_POSTFLAGS} ${arg_COMMAND})
    set_tests_properties(${name}.${ranks} PROPERTIES PROCESSORS ${ranks} TIMEOUT 600)
    set_property(TEST ${name}.${ranks} PROPERTY ENVIRONMENT
      QCCL_TEST_RANKS=${ranks} ${QCCL_MPI_TEST_ENVIRONMENT})
  endforeach()
endfunction()

# Lets Open MPI 4 and 5 run as root and with more ranks than cores, and keeps them on this host.
# They leak from MPI_Init on, in plug-ins that are unloaded before a suppression could name them.
set(QCCL_MPI_TEST_ENVIRONMENT
  ASAN_OPTIONS=detect_leaks=0
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
  OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
  OMPI_MCA_mpi_yield_when_idle=1
  OMPI_MCA_pml=ob1 OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo)

foreach(part codec cuda_codec quantized core transport conformance faults fuzz perf gpu pmpi c)
  add_subdirectory(${part})
endforeach()
