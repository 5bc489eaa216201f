// Stands in for the CUDA runtime. Nothing runs, so GPU memory is only addresses.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <utility>

#include "cuda/codec/catalog.hpp"
#include "cuda/codec/kernels.hpp"
#include "gpu_cost/ledger.hpp"
#include "support/memory.hpp"

using qccl::gpu_cost::ledger;

namespace qccl::detail::gpu {
namespace {

struct EmptyCatalog {
  template <class Kernel>
  void add(KernelKey key) {
    kernels.emplace(key, nullptr);
  }

  Kernels& kernels;
};

}  // namespace

void add_format_kernels(Kernels& to) {
  EmptyCatalog catalog{to};
  list_format_kernels(catalog);
}

void add_tensor_kernels(Kernels& to) {
  EmptyCatalog catalog{to};
  list_tensor_kernels(catalog);
}

}  // namespace qccl::detail::gpu

namespace {

cudaError_t reserve(void** memory, std::size_t bytes) {
  static std::uintptr_t next = std::uintptr_t{1} << 55;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing reads it.
  *memory = reinterpret_cast<void*>(std::exchange(next, next + qccl::detail::round_up(bytes, 256)));
  return cudaSuccess;
}

cudaError_t count(std::size_t& counter) {
  ++counter;
  return cudaSuccess;
}

template <class T>
cudaError_t answer(T* result, T value = {}) {
  *result = value;
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-*)

cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) {
  return count(ledger.counts.kernels);
}
cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t) {
  return count(ledger.counts.copies);
}
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) {
  return count(ledger.counts.copies);
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  ledger.allocated += bytes;
  count(ledger.counts.waits);
  return reserve(memory, bytes);
}
cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t) {
  return reserve(memory, bytes);
}
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  return answer(memory, ::operator new(bytes));
}
cudaError_t cudaFreeHost(void* memory) {
  ::operator delete(memory);
  return cudaSuccess;
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void*) {
  return answer(attributes, {.type = cudaMemoryTypeDevice});
}

cudaError_t cudaGetDeviceCount(int* gpus) { return answer(gpus, 1); }
cudaError_t cudaGetDevice(int* device) { return answer(device); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return answer(stream);
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return answer(event); }
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t*) {
  return answer(status, cudaStreamCaptureStatusNone);
}
#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char*, void** function, unsigned,
#else
cudaError_t cudaGetDriverEntryPoint(const char*, void** function,
#endif
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
  return answer(function);
}

const char* cudaGetErrorString(cudaError_t) { return ""; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void*) { return cudaSuccess; }
cudaError_t cudaFree(void*) { return count(ledger.counts.waits); }
cudaError_t cudaFreeAsync(void*, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return count(ledger.counts.waits); }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t, cudaStream_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return count(ledger.counts.waits); }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }
cudaError_t cudaUserObjectCreate(cudaUserObject_t*, void*, cudaHostFn_t, unsigned, unsigned) {
  return cudaSuccess;
}
cudaError_t cudaGraphRetainUserObject(cudaGraph_t, cudaUserObject_t, unsigned, unsigned) {
  return cudaSuccess;
}

// NOLINTEND(readability-*)
