Python_add_library(qccl_python MODULE WITH_SOABI
  agreement.cpp
  arguments.cpp
  backend.cpp
  backend_extensions.cpp
  bucket.cpp
  call.cpp
  channel.cpp
  codes.cpp
  communicators.cpp
  compressor.cpp
  dispatch.cpp
  encoded.cpp
  flight_log.cpp
  functions.cpp
  gpu_call.cpp
  gpu_checker.cpp
  gpu_transfer.cpp
  gpu_transfers.cpp
  gpu_watchdog.cpp
  group.cpp
  interruptible.cpp
  letter.cpp
  manifest.cpp
  mesh.cpp
  tagged_transfers.cpp
  tagged_progress.cpp
  tagged_sends.cpp
  module.cpp
  movements.cpp
  scoped_timeout.cpp
  parcel.cpp
  parcel_calls.cpp
  quantized.cpp
  quantizer.cpp
  reductions.cpp
  residuals.cpp
  round_trip.cpp
  step_queue.cpp
  stock.cpp
  weights.cpp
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

# PyTorch has loaded its libnccl.so.2 by the time this module asks for one, so there is one copy.
qccl_check_gpu_support()
if(QCCL_HAS_NCCL AND torch_cuda)
  target_sources(qccl_python PRIVATE gpu.cpp)
  target_link_libraries(qccl_python PRIVATE qccl::cuda qccl::nccl)
else()
  target_sources(qccl_python PRIVATE no_gpu.cpp)
endif()

if(QCCL_WHEEL)
  include(${PROJECT_SOURCE_DIR}/cmake/Wheel.cmake)
endif()

# The version goes last, so that an installation that is cut short still asks for a rebuild.
file(CONFIGURE OUTPUT torch_version.txt CONTENT "${torch_version}\n")
install(TARGETS qccl_python DESTINATION qccl COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt
  DESTINATION qccl COMPONENT python EXCLUDE_FROM_ALL)
