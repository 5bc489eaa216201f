#pragma once

#include <nccl.h>

#include "qccl/qccl_cuda.h"

#ifdef __cplusplus
extern "C" {
#endif

// Transports for GPU tensors only, whose calls enqueue their work (docs/gpu.md). All ranks make
// theirs together. `sends` says whether it serves send and recv, which take two NCCL communicators.

/// Over the ranks and the GPU of `comm`, which is not used afterwards.
qccl_status qccl_nccl_transport(ncclComm_t comm, bool sends, qccl_transport** transport);

/// Over the ranks of `host`, each with its own GPU current. `host` is not used afterwards.
qccl_status qccl_nccl_transport_from(qccl_comm* host, bool sends, qccl_transport** transport);

#ifdef __cplusplus
}
#endif
