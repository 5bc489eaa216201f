# Sets torch_root and torch_version from the PyTorch that Python_EXECUTABLE would import.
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

if(SKBUILD)
  # A wheel serves the devices that its PyTorch does, with the NCCL that PyTorch brings.
  if(NOT EXISTS ${torch_root}/lib/libtorch_cuda.so)
    set(QCCL_CUDA OFF CACHE STRING "")
  endif()
  list(APPEND NCCL_ROOT ${torch_root}/../nvidia/nccl)
endif()
