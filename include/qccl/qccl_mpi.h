#pragma once

#include <mpi.h>

#include "qccl/qccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/// A transport over the ranks of `comm`, all of which must make this call.
qccl_status qccl_mpi_transport(MPI_Comm comm, qccl_transport** transport);

#ifdef __cplusplus
}
#endif
