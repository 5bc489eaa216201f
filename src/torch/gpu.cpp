#include "torch/gpu.hpp"

#include <c10/core/DeviceGuard.h>
#include <cuda_runtime_api.h>

#include "qccl/cuda.hpp"
#include "qccl/cuda_functions.hpp"
#include "qccl/nccl.hpp"
#include "torch/scoped_timeout.hpp"

namespace qccl::pytorch {

std::unique_ptr<Transport> gpu_transport(std::unique_ptr<Transport> host, bool over_nccl) {
  if (!over_nccl) return with_cuda(std::move(host));
  Config config = ScopedTimeout::applied_to({});
  config.shared_memory = false;
  Communicator bootstrap(std::move(host), config);
  return nccl_transport(bootstrap, {.sends = false});
}

OnGpu on_gpu(c10::Stream stream) {
  const c10::DeviceGuard guard(stream.device());
  return cuda::on(static_cast<cudaStream_t>(stream.native_handle()));
}

Functions gpu_functions() { return {cuda::quantize, cuda::dequantize, cuda::pack, cuda::unpack}; }

bool is_capturing(c10::Stream stream) {
  const c10::DeviceGuard guard(stream.device());
  cudaStreamCaptureStatus status{};
  const cudaError_t error =
      cudaStreamIsCapturing(static_cast<cudaStream_t>(stream.native_handle()), &status);
  TORCH_CHECK(error == cudaSuccess, "qccl cannot use CUDA: ", cudaGetErrorString(error));
  return status != cudaStreamCaptureStatusNone;
}

void ignore_captures(c10::Device device) {
  const c10::DeviceGuard guard(device);  // Or the runtime would make a context on GPU 0.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
}

}  // namespace qccl::pytorch
