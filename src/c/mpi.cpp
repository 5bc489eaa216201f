#include "qccl/mpi.hpp"

#include "c/handles.hpp"
#include "qccl/qccl_mpi.h"

qccl_status qccl_mpi_transport(MPI_Comm comm, qccl_transport** transport) {
  return qccl::detail::c::create(transport, [&] { return qccl::mpi_transport(comm); });
}
