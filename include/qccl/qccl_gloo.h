#pragma once

#include "qccl/qccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Connects `size` ranks over TCP. They meet in `directory`, which all can reach and no earlier job
/// has used. They listen on `interface`, or on loopback if that is NULL, and wait `timeout_ms` for
/// each rank to appear, or five minutes if that is 0.
qccl_status qccl_gloo_transport(const char* directory, int rank, int size, const char* interface,
                                int64_t timeout_ms, qccl_transport** transport);

#ifdef __cplusplus
}
#endif
