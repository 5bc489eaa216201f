#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

namespace qccl::detail {

/// Throws a TransportError that says what we were `doing`, unless `status` is success.
void check_cuda(cudaError_t status, std::string_view doing);

/// The thread's current GPU. Throws ArgumentError if there is no driver or no GPU.
int current_device();

/// Makes a GPU the thread's current one for a scope. A thread that had used none stays on it: CUDA
/// reports GPU 0 for such a thread, and going back would open a context there in every process.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int device_;
  int previous_;
};

}  // namespace qccl::detail
