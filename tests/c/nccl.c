// What the GPU libraries do where no GPU can be seen.

#include "harness.h"
#include "qccl/qccl_nccl.h"

int main(void) {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  qccl_transport *host, *transport;
  qccl_comm* comm;
  qccl_gpu* gpu;
  FAILS(ARGUMENT, "GPU", qccl_cuda_gpu_create(NULL, &gpu));
  FAILS(ARGUMENT, "communicator is null", qccl_nccl_transport(NULL, true, &transport));

  OK(qccl_local_transports(1, &host));
  OK(qccl_cuda_transport(host, &transport));
  OK(qccl_comm_create(transport, NULL, &comm));
  float in = 2, out = 0;
  OK(qccl_all_reduce(comm, FLOATS(&in, 1), 1, FLOATS(&out, 1), 1, NULL, NULL));
  EXPECT(out == 2);
  FAILS(ARGUMENT, "GPU", qccl_nccl_transport_from(comm, true, &transport));
  qccl_comm_destroy(comm);
  return 0;
}
