#pragma once

#include "qccl/qccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Lets a host transport carry tensors on the calling thread's current GPU too. All ranks must wrap
/// their transports.
qccl_status qccl_cuda_transport(qccl_transport* host, qccl_transport** transport);

/// For the functions that take a qccl_gpu: the calling thread's current GPU, and a cudaStream_t.
qccl_status qccl_cuda_gpu_create(void* stream, qccl_gpu** gpu);

#ifdef __cplusplus
}
#endif
