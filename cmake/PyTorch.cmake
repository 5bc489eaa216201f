# Sets torch_root, torch_version and torch_cuda, which is empty for a build without CUDA, from the
# PyTorch that Python_EXECUTABLE would import, or under an installer from the user's.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# find_package(Torch) would demand a CUDA toolkit of every user of a CUDA build of PyTorch.
if(SKBUILD)
  set(find_torch_options --isolated)
endif()
execute_process(
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/find_torch.py ${find_torch_options}
  OUTPUT_VARIABLE torch ERROR_VARIABLE cause RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${cause}")
endif()
list(POP_FRONT torch torch_root torch_version torch_cuda)
message(STATUS "qccl: building for PyTorch ${torch_version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_root}/version.py)

find_program(QCCL_NVIDIA_SMI nvidia-smi)

# Writes the options that this build was given, those in its environment too, as a script for `cmake -C`.
function(qccl_save_options file)
  get_cmake_property(names CACHE_VARIABLES)
  list(FILTER names INCLUDE REGEX "^(QCCL_.*|CMAKE_CUDA_ARCHITECTURES|(CUDAToolkit|NCCL|hwy)_ROOT)$")
  list(REMOVE_ITEM names QCCL_NVIDIA_SMI)
  file(WRITE ${file} "")
  foreach(name CUDAARCHS CUDACXX CUDAToolkit_ROOT NCCL_ROOT)
    if(DEFINED ENV{${name}})
      file(APPEND ${file}
        "if(NOT DEFINED ENV{${name}})\n  set(ENV{${name}} [[$ENV{${name}}]])\nendif()\n")
    endif()
  endforeach()
  foreach(name IN LISTS names)
    file(APPEND ${file} "set(${name} [[$CACHE{${name}}]] CACHE STRING \"\")\n")
  endforeach()
endfunction()

# The kernels are most of a build's time, and take as long again for each architecture. So this
# leaves out the default one that no GPU of this machine needs. The PTX serves later GPUs.
function(qccl_narrow_architectures)
  if(DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS} OR NOT QCCL_NVIDIA_SMI)
    return()
  endif()
  execute_process(COMMAND ${QCCL_NVIDIA_SMI} --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE capabilities ERROR_QUIET)
  if(capabilities MATCHES "^(8\\.[0-9]+\n)+$")
    set(CMAKE_CUDA_ARCHITECTURES 80 PARENT_SCOPE)
  elseif(capabilities MATCHES "^((9|[1-9][0-9])\\.[0-9]+\n)+$")
    set(CMAKE_CUDA_ARCHITECTURES 90 PARENT_SCOPE)
  endif()
endfunction()

if(QCCL_WHEEL)
  qccl_save_options(${PROJECT_BINARY_DIR}/options.cmake)
  # A wheel serves the devices that its PyTorch does, with the NCCL that PyTorch brings.
  if(NOT torch_cuda AND NOT DEFINED QCCL_CUDA)
    set(QCCL_CUDA OFF)
  endif()
  list(APPEND NCCL_ROOT ${torch_root}/../nvidia/nccl)
  qccl_narrow_architectures()
endif()

# Says so if the extension would not serve the GPUs that this PyTorch does. pip shows a build's
# output only if it fails, so whatever would surely fail later is an error.
function(qccl_check_gpu_support)
  string(TOUPPER "${QCCL_CUDA};${QCCL_NCCL}" choices)
  if(NOT torch_cuda OR choices MATCHES "(^|;)(OFF|FALSE|NO|0)(;|$)")
    return()
  endif()
  set(way_out "For host tensors only, pass --config-settings cmake.define.QCCL_CUDA=OFF to pip, "
              "or -D QCCL_CUDA=OFF to CMake or qccl_rebuild.")
  string(REGEX MATCH "^[0-9]+" torch_major ${torch_cuda})

  if(NOT QCCL_HAS_NCCL)
    if(QCCL_HAS_CUDA)
      set(missing "NCCL 2.27 or later was not found; set NCCL_ROOT")
    else()
      set(missing "nvcc was not found; install the CUDA ${torch_major} toolkit, or set CUDAToolkit_ROOT")
    endif()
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
