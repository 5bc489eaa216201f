# The cases know no transport, device or test framework. A launcher supplies their world.
add_library(qccl_conformance OBJECT
  harness/context.cpp harness/numbers.cpp harness/oracle.cpp harness/probe.cpp
  harness/sample.cpp harness/tensor.cpp harness/trial.cpp harness/world.cpp
  cases/accounting.cpp cases/agreement.cpp cases/arithmetic.cpp cases/clocks.cpp
  cases/determinism.cpp cases/gradients.cpp
  cases/failure.cpp cases/feedback.cpp cases/groups.cpp cases/hosts.cpp cases/property.cpp
  cases/quantized.cpp cases/requests.cpp cases/rows.cpp cases/shapes.cpp
  cases/lossless.cpp cases/transfers.cpp cases/weights.cpp)
target_include_directories(qccl_conformance PUBLIC . ${PROJECT_SOURCE_DIR}/src
                                            PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(qccl_conformance PUBLIC qccl::qccl)
qccl_precompile(qccl_conformance)
# Every rank's oracle reads every rank's input, and that is most of the run time.
# GCC 12 crashes on a header that was precompiled at another level.
set_source_files_properties(harness/numbers.cpp harness/oracle.cpp PROPERTIES
  COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

# qccl_conformance_test(TRANSPORT NAME RANKS [TEXT...]): the cases whose names have a TEXT, or all.
function(qccl_conformance_test transport name ranks)
  set(command qccl_conformance_${transport} ${ranks} ${ARGN})
  if(transport STREQUAL "mpi")
    qccl_mpi_test(${name} RANKS ${ranks} COMMAND ${command})
  else()
    add_test(NAME ${name}.${ranks} COMMAND ${command})
    set_tests_properties(${name}.${ranks} PROPERTIES TIMEOUT 600)
  endif()
  set_property(TEST ${name}.${ranks} APPEND PROPERTY LABELS conformance)
endfunction()

foreach(transport local shm mpi gloo)
  if(transport MATCHES "mpi|gloo" AND NOT TARGET qccl::${transport})
    continue()
  endif()
  add_executable(qccl_conformance_${transport} ${transport}_main.cpp)
  target_link_libraries(qccl_conformance_${transport} PRIVATE
    qccl_conformance $<TARGET_NAME_IF_EXISTS:qccl::${transport}>)
  foreach(ranks 1 2 3 4 7)
    qccl_conformance_test(${transport} conformance.${transport} ${ranks})
  endforeach()
  qccl_conformance_test(${transport} conformance.${transport}.huge 2 "2^31")
  set_property(TEST conformance.${transport}.huge.2 APPEND PROPERTY LABELS huge)
  set_property(TEST conformance.${transport}.huge.2 PROPERTY RESOURCE_LOCK memory)
endforeach()

# Shared memory inside hosts, and the transport between them. Other cases expect the sums and the
# bytes of a flat plan.
set(any_layout hosts: split: C2: C8: C9:)

if(TARGET qccl::gloo)
  add_test(NAME conformance.gloo.mixed.5 COMMAND qccl_conformance_gloo --mixed 5 ${any_layout})
  set_tests_properties(conformance.gloo.mixed.5 PROPERTIES TIMEOUT 600 LABELS conformance)
endif()

if(TARGET qccl::mpi)
  qccl_mpi_test(conformance.mpi.mixed RANKS 3
    COMMAND qccl_conformance_mpi --funneled --mixed 3 ${any_layout})
  set_property(TEST conformance.mpi.mixed.3 APPEND PROPERTY LABELS conformance)
  # Below MPI_THREAD_MULTIPLE, requests advance only inside the application's calls.
  qccl_mpi_test(conformance.mpi.funneled RANKS 3
    COMMAND qccl_conformance_mpi --funneled 3 requests: send: split: C9:)
  set_property(TEST conformance.mpi.funneled.3 APPEND PROPERTY LABELS conformance)
endif()

# Above 8 ranks the agreement is logarithmic, and above 33 a round's peers go in waves.
qccl_conformance_test(local conformance.local.many 11 "many ranks:" hosts: split:)
qccl_conformance_test(local conformance.local.many 37 "many ranks:")
qccl_conformance_test(shm conformance.shm.many 37 "many ranks:")
qccl_conformance_test(local conformance.local.property 1 "worlds of any size")

# Every case again, with each message in a frame of the lossless stage.
foreach(transport local shm mpi gloo)
  if(TARGET qccl_conformance_${transport})
    qccl_conformance_test(${transport} conformance.${transport}.lossless 3)
    set_property(TEST conformance.${transport}.lossless.3 APPEND PROPERTY ENVIRONMENT QCCL_LOSSLESS=1)
  endif()
endforeach()
set_property(TEST conformance.local.lossless.3 APPEND PROPERTY LABELS sanitize)
qccl_conformance_test(local conformance.local.many.lossless 11 "many ranks:" hosts:)
set_property(TEST conformance.local.many.lossless.11 PROPERTY ENVIRONMENT QCCL_LOSSLESS=1)
if(TARGET qccl::gloo)
  add_test(NAME conformance.gloo.mixed.lossless.4 COMMAND qccl_conformance_gloo --mixed 4 hosts: C2:)
  set_tests_properties(conformance.gloo.mixed.lossless.4 PROPERTIES
    TIMEOUT 600 LABELS conformance ENVIRONMENT QCCL_LOSSLESS=1)
endif()

# `tools/dev test` runs these under ASan and UBSan, and under TSan.
add_dependencies(sanitized_tests qccl_conformance_local qccl_conformance_shm)
set_property(TEST conformance.local.3 conformance.shm.2 APPEND PROPERTY LABELS sanitize threads)
