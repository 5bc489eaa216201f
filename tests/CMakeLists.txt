find_package(Catch2 REQUIRED)

# A static library, so that a program with a main of its own leaves this one out.
add_library(qccl_test_support STATIC support/main.cpp support/session.cpp)
target_include_directories(qccl_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(qccl_test_support PUBLIC qccl::qccl Catch2::Catch2)

# Tests spend their time compiling, not running.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O1>)
target_compile_options(qccl_test_support PRIVATE -O1)

# qccl_test(NAME SOURCES...): a Catch2 program that CTest runs once.
function(qccl_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE qccl_test_support)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

foreach(part codec quantized core transport conformance perf)
  add_subdirectory(${part})
endforeach()
