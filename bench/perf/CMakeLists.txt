find_package(CLI11 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

# Everything that needs no vendor's transport, as a library so that tests can link it.
add_library(qccl_perf STATIC
  buffer.cpp dataset.cpp elements.cpp footprint.cpp json.cpp local.cpp measure.cpp memory.cpp
  names.cpp npy.cpp quantized_workload.cpp reference.cpp settings.cpp spawn.cpp sweep.cpp
  table.cpp timing.cpp workload.cpp world.cpp)
target_include_directories(qccl_perf INTERFACE .. PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(qccl_perf
  PUBLIC qccl::qccl fmt::fmt
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

# These run once, and are slow to optimize.
set_source_files_properties(json.cpp settings.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(qccl-perf main.cpp)
target_link_libraries(qccl-perf PRIVATE qccl_perf)
add_dependencies(qccl-perf qccl-relay)  # For tools/shaped-link.
target_include_directories(qccl-perf PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
foreach(transport mpi gloo cuda nccl)
  if(TARGET qccl::${transport})
    target_sources(qccl-perf PRIVATE ${transport}.cpp)
    target_link_libraries(qccl-perf PRIVATE qccl::${transport})
  else()
    target_sources(qccl-perf PRIVATE no_${transport}.cpp)
  endif()
endforeach()
