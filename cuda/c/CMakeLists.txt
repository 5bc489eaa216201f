target_sources(qccl_cuda PRIVATE cuda.cpp)
if(QCCL_HAS_NCCL)
  target_sources(qccl_nccl PRIVATE nccl.cpp)
endif()
