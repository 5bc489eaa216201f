#include "cuda/codec/runtime.hpp"

#include <cuda.h>

#include "cuda/codec/codec.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// CUDA keeps an error until it is read, and would report ours to the caller's next check.
const char* take_error(cudaError_t status) {
  cudaGetLastError();
  return cudaGetErrorString(status);
}

/// Whether the thread has used a GPU. Only the driver can tell, which is not linked.
bool has_context() {
  static const auto get_current = [] {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint("cuCtxGetCurrent", &function, cudaEnableDefault);
#endif
    return reinterpret_cast<decltype(&cuCtxGetCurrent)>(function);
  }();
  CUcontext context = nullptr;
  return get_current == nullptr || get_current(&context) != CUDA_SUCCESS || context != nullptr;
}

}  // namespace

void check_cuda(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  throw TransportError(concat("CUDA failed while ", doing, ": ", take_error(status)));
}

int current_device() {
  int device = 0;
  if (const cudaError_t status = cudaGetDevice(&device); status != cudaSuccess) {
    reject("this call needs an NVIDIA GPU and its driver, and CUDA says: ", take_error(status));
  }
  return device;
}

DeviceScope::DeviceScope(int device) : device_(device), previous_(current_device()) {
  if (previous_ != device_ && !has_context()) previous_ = device_;
  // Even if it is current: a new thread has no context until it names a device.
  check_cuda(cudaSetDevice(device_), "selecting a GPU");
}

DeviceScope::~DeviceScope() {
  if (previous_ != device_) cudaSetDevice(previous_);
}

void check_side(std::string_view what, const void* data, Device side, int device) {
  if (data == nullptr) return;
  if (side == Device::cuda) current_device();
  cudaPointerAttributes memory{};
  if (const cudaError_t status = cudaPointerGetAttributes(&memory, data); status != cudaSuccess) {
    take_error(status);
    memory.type = cudaMemoryTypeUnregistered;  // Without a driver, all memory is the host's.
  }
  if (memory.type == cudaMemoryTypeManaged) return;
  const bool on_gpu = memory.type == cudaMemoryTypeDevice;
  if (side == Device::cpu) {
    if (on_gpu) reject(what, " is marked as host memory, but is on GPU ", memory.device);
  } else if (!on_gpu) {
    reject(what, " is marked as CUDA memory, but is in host memory");
  } else if (memory.device != device) {
    reject(what, " is on GPU ", memory.device, ", expected GPU ", device);
  }
}

}  // namespace qccl::detail
