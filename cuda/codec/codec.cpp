#include "cuda/codec/codec.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "cuda/codec/kernel_codec.hpp"
#include "cuda/codec/runtime.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream); }

gpu::Kernels compiled_kernels() {
  gpu::Kernels kernels;
  gpu::add_format_kernels(kernels);
  gpu::add_tensor_kernels(kernels);
  return kernels;
}

class CudaCodec final : public gpu::KernelCodec {
 public:
  explicit CudaCodec(int device) : KernelCodec(compiled_kernels()), device_(device) {
    // A kernel's first launch would load it, and that can wait for a kernel that waits for ours.
    const DeviceScope scope(device_);
    for (const auto& [key, kernel] : kernels()) {
      cudaFuncAttributes attributes;
      check_cuda(cudaFuncGetAttributes(&attributes, kernel),
                 "loading qccl's kernels (CMAKE_CUDA_ARCHITECTURES must cover this GPU)");
    }
  }

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    const DeviceScope scope(device_);
    void* memory = nullptr;
    check_cuda(cudaMalloc(&memory, std::max<std::size_t>(bytes, 1)),
               concat("allocating ", bytes, " bytes on GPU ", device_));
    return {static_cast<std::byte*>(memory), [device = device_](std::byte* owned) {
              release(device, [&] { return cudaFree(owned); });
            }};
  }

  std::shared_ptr<std::byte> borrow(std::size_t bytes, Stream stream) override {
    const DeviceScope scope(device_);
    void* memory = nullptr;
    check_cuda(cudaMallocAsync(&memory, bytes, native(stream)),
               concat("allocating ", bytes, " bytes on GPU ", device_));
    return {static_cast<std::byte*>(memory), [device = device_, stream](std::byte* owned) {
              release(device, [&] { return cudaFreeAsync(owned, native(stream)); });
            }};
  }

  void synchronize(Stream stream) override {
    const DeviceScope scope(device_);
    check_cuda(cudaStreamSynchronize(native(stream)), "waiting for a stream");
  }

  void copy(const std::byte* from, std::byte* to, std::size_t bytes, Launch launch) override {
    if (bytes == 0) return;
    const DeviceScope scope(device_);
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native(launch.stream)),
               "copying");
  }

  void zero(std::byte* to, std::size_t bytes, Launch launch) override {
    if (bytes == 0) return;
    const DeviceScope scope(device_);
    check_cuda(cudaMemsetAsync(to, 0, bytes, native(launch.stream)), "clearing memory");
  }

 private:
  /// Nobody can act on a failure to free, which is usual once the process has begun to exit.
  template <class Free>
  static void release(int device, const Free& free) noexcept {
    try {
      const DeviceScope scope(device);
      check_cuda(free(), "freeing memory");
    } catch (const std::exception&) {
    }
  }

  void enqueue(const void* kernel, gpu::Grid grid, const void* arguments, Stream stream) override {
    const DeviceScope scope(device_);
    void* argument = const_cast<void*>(arguments);
    check_cuda(cudaLaunchKernel(kernel, dim3(grid.tiles, grid.steps), dim3(gpu::tile_threads),
                                &argument, 0, native(stream)),
               "launching a kernel");
  }

  int device_;
};

}  // namespace

std::shared_ptr<Codec> cuda_codec(int device) {
  current_device();
  int count = 0;
  check_cuda(cudaGetDeviceCount(&count), "counting GPUs");
  if (device < 0 || device >= count) reject("there is no GPU ", device, ": CUDA sees ", count);

  static std::mutex mutex;
  static std::map<int, std::shared_ptr<Codec>> codecs;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Codec>& codec = codecs[device];
  if (!codec) codec = std::make_shared<CudaCodec>(device);
  return codec;
}

}  // namespace qccl::detail
