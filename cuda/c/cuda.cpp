#include "qccl/cuda.hpp"

#include "c/handles.hpp"
#include "qccl/cuda_functions.hpp"
#include "qccl/qccl_cuda.h"

using namespace qccl::detail::c;

qccl_status qccl_cuda_transport(qccl_transport* host, qccl_transport** transport) {
  return create(transport, [&] { return qccl::with_cuda(take(host)); });
}

qccl_status qccl_cuda_gpu_create(void* stream, qccl_gpu** gpu) {
  namespace cuda = qccl::cuda;
  return create(gpu, [&] {
    return qccl_gpu{.on = cuda::on(stream),
                    .quantize = cuda::quantize,
                    .calibrate = cuda::calibrate,
                    .quantize_into = cuda::quantize_into,
                    .quantize_dynamic = cuda::quantize_dynamic,
                    .dequantize = cuda::dequantize,
                    .pack = cuda::pack,
                    .unpack = cuda::unpack};
  });
}
