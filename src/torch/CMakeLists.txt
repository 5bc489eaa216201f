find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# find_package(Torch) would demand a CUDA toolkit of every user of a CUDA build of PyTorch.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c [[
import importlib.util, pathlib, runpy
root = pathlib.Path(importlib.util.find_spec("torch").origin).parent
print(root, runpy.run_path(str(root / "version.py"))["__version__"], sep=";", end="")]]
  OUTPUT_VARIABLE torch RESULT_VARIABLE failed ERROR_QUIET)
if(failed)
  message(FATAL_ERROR "QCCL_PYTHON is ON, but ${Python_EXECUTABLE} has no PyTorch")
endif()
list(POP_FRONT torch torch_root torch_version)
message(STATUS "qccl: building for PyTorch ${torch_version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_root}/version.py)

Python_add_library(qccl_python MODULE WITH_SOABI
  backend.cpp
  call.cpp
  communicators.cpp
  compressor.cpp
  dispatch.cpp
  group.cpp
  link.cpp
  link_transport.cpp
  mail.cpp
  module.cpp
  movements.cpp
  no_gpu.cpp
  patience.cpp
  quantized.cpp
  reductions.cpp
  round_trip.cpp
  work.cpp
  worker.cpp)

# PyTorch's headers take longer to compile than these files do, so they are compiled only twice.
set_target_properties(qccl_python PROPERTIES
  OUTPUT_NAME _native CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(module.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(qccl_python PRIVATE -O1)

target_include_directories(qccl_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(qccl_python SYSTEM PRIVATE
  ${torch_root}/include ${torch_root}/include/torch/csrc/api/include)
target_compile_definitions(qccl_python PRIVATE USE_DISTRIBUTED)
target_link_directories(qccl_python PRIVATE ${torch_root}/lib)
target_link_libraries(qccl_python PRIVATE qccl::qccl c10 torch_cpu torch_python)
target_link_options(qccl_python PRIVATE LINKER:--exclude-libs,ALL)

file(CONFIGURE OUTPUT torch_version.txt CONTENT "${torch_version}\n")
install(TARGETS qccl_python DESTINATION qccl COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt
  DESTINATION qccl COMPONENT python EXCLUDE_FROM_ALL)
