# Sets torch_root, torch_version and torch_cuda, which is empty for a build without CUDA, from the
# PyTorch that Python_EXECUTABLE would import.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# find_package(Torch) would demand a CUDA toolkit of every user of a CUDA build of PyTorch.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c [[
import importlib.util, pathlib, runpy
root = pathlib.Path(importlib.util.find_spec("torch").origin).parent
about = runpy.run_path(str(root / "version.py"))
print(root, about["__version__"], about["cuda"] or "", sep=";", end="")]]
  OUTPUT_VARIABLE torch RESULT_VARIABLE failed ERROR_QUIET)
if(failed)
  message(FATAL_ERROR "QCCL_PYTHON is ON, but ${Python_EXECUTABLE} has no PyTorch")
endif()
list(POP_FRONT torch torch_root torch_version torch_cuda)
message(STATUS "qccl: building for PyTorch ${torch_version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_root}/version.py)

if(SKBUILD)
  # A wheel serves the devices that its PyTorch does, with the NCCL that PyTorch brings.
  if(NOT torch_cuda)
    set(QCCL_CUDA OFF CACHE STRING "")
  endif()
  list(APPEND NCCL_ROOT ${torch_root}/../nvidia/nccl)
endif()

# Says so if the extension would not serve the GPUs that this PyTorch does. pip shows a build's
# output only if it fails, so whatever would surely fail later is an error.
function(qccl_check_gpu_support)
  string(TOUPPER "${QCCL_CUDA};${QCCL_NCCL}" choices)
  if(NOT torch_cuda OR choices MATCHES "(^|;)(OFF|FALSE|NO|0)(;|$)")
    return()
  endif()
  set(way_out "For host tensors only, set QCCL_CUDA=OFF; with pip, that is "
              "--config-settings cmake.define.QCCL_CUDA=OFF.")
  string(REGEX MATCH "^[0-9]+" torch_major ${torch_cuda})

  if(NOT QCCL_HAS_NCCL)
    if(QCCL_HAS_CUDA)
      set(missing "NCCL 2.27 or later was not found; set NCCL_ROOT")
    else()
      set(missing "nvcc was not found; install the CUDA ${torch_major} toolkit, or set CUDAToolkit_ROOT")
    endif()
    find_program(QCCL_NVIDIA_SMI nvidia-smi)
    if(QCCL_NVIDIA_SMI)
      set(severity FATAL_ERROR)  # This machine has a GPU's driver.
    else()
      set(severity WARNING)
    endif()
    message(${severity} "PyTorch ${torch_version} supports GPUs, but qccl would be built without "
                        "GPU support: ${missing}. " ${way_out})
  elseif(CUDAToolkit_VERSION_MAJOR GREATER torch_major)
    message(FATAL_ERROR "PyTorch ${torch_version} uses CUDA ${torch_cuda}, but nvcc is that of CUDA "
      "${CUDAToolkit_VERSION}, whose runtime needs a newer driver. Set "
      "CUDAToolkit_ROOT to a CUDA ${torch_major} toolkit, or install a PyTorch for CUDA "
      "${CUDAToolkit_VERSION_MAJOR}. " ${way_out})
  endif()
endfunction()
