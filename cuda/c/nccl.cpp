#include "qccl/nccl.hpp"

#include "c/handles.hpp"
#include "qccl/qccl_nccl.h"

using namespace qccl::detail::c;

qccl_status qccl_nccl_transport(ncclComm_t comm, bool sends, qccl_transport** transport) {
  return create(transport, [&] { return qccl::nccl_transport(comm, {.sends = sends}); });
}

qccl_status qccl_nccl_transport_from(qccl_comm* host, bool sends, qccl_transport** transport) {
  return create(transport,
                [&] { return qccl::nccl_transport(communicator(host), {.sends = sends}); });
}
