// The CUDA runtime's devices and memory.

#include <cuda.h>

#include <cstdlib>
#include <cstring>

#include "simulator/machine.hpp"
#include "support/memory.hpp"
#include "support/text.hpp"

using namespace qccl::simulator;
using qccl::detail::concat;

namespace {

constexpr int device_count = 16;
constexpr std::size_t alignment = 256;
/// Staging is far larger than what most tests touch.
constexpr std::size_t most_poisoned = std::size_t{256} << 10;

thread_local bool has_context = false;

CUresult get_context(CUcontext* context) {
  *context = has_context ? reinterpret_cast<CUcontext>(&has_context) : nullptr;
  return CUDA_SUCCESS;
}

// Not operator new, whose large allocations the conformance suite counts.
// NOLINTBEGIN(cppcoreguidelines-no-malloc)
void* allocate(Gpu& gpu, std::size_t bytes, bool pinned) {
  void* memory = std::aligned_alloc(alignment, qccl::detail::round_up(bytes + 1, alignment));
  std::memset(memory, 0xee, std::min(bytes, most_poisoned));
  auto* address = static_cast<std::byte*>(memory) + (pinned ? 0 : gpu_bit);
  machine().allocations[address] = {&gpu, bytes, pinned};
  return address;
}

void deallocate(void* address) { std::free(backing(address)); }
// NOLINTEND(cppcoreguidelines-no-malloc)

/// Freeing waits for the whole GPU in practice, which can hang. Only cudaFree is relied on for it.
cudaError_t forget(void* address, const char* call) {
  std::unique_lock lock(machine().mutex);
  if (const cudaError_t error = stall(call)) return error;
  Allocation& allocation = machine().allocations.at(static_cast<std::byte*>(address));
  for (const Allocation::Access& access : allocation.accesses) {
    if (allocation.pinned && access.tick > allocation.gpu->seen_in_background[access.line]) {
      machine().fault(concat("nothing orders ", call, " after ", access.name));
    }
  }
  ++allocation.gpu->freeing;
  machine().drain(*allocation.gpu, lock);
  --allocation.gpu->freeing;
  machine().changed.notify_all();
  machine().allocations.erase(static_cast<std::byte*>(address));
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*error*/) { return "a fault in the simulator's log"; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = device_count;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = Machine::current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= device_count) return cudaErrorInvalidDevice;
  Machine::current_device = device;
  has_context = true;
  return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/,
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function,
#endif
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*result*/) {
  if (std::strcmp(name, "cuCtxGetCurrent") != 0) return cudaErrorInvalidValue;
  *function = reinterpret_cast<void*>(get_context);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const std::lock_guard lock(machine().mutex);
  *attributes = {};
  if (const auto* found = machine().find(pointer)) {
    attributes->type = found->second.pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->device = found->second.gpu->index;
  }
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const std::lock_guard lock(machine().mutex);
  if (const cudaError_t error = stall("cudaMalloc")) return error;
  machine().current_gpu().allocated += bytes;
  *memory = allocate(machine().current_gpu(), bytes, false);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  const std::lock_guard lock(machine().mutex);
  if (const cudaError_t error = stall("cudaHostAlloc")) return error;
  *memory = allocate(machine().current_gpu(), bytes, true);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned /*flags*/) {
  const std::lock_guard lock(machine().mutex);
  if (const cudaError_t error = stall("cudaHostRegister")) return error;
  if (machine().find(memory) != nullptr) return cudaErrorHostMemoryAlreadyRegistered;
  machine().allocations[static_cast<std::byte*>(memory)] = {&machine().current_gpu(), bytes, true};
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const cudaError_t error = forget(memory, "cudaFree");
  if (error == cudaSuccess) deallocate(memory);
  return error;
}

cudaError_t cudaFreeHost(void* memory) {
  const cudaError_t error = forget(memory, "cudaFreeHost");
  if (error == cudaSuccess) deallocate(memory);
  return error;
}

cudaError_t cudaHostUnregister(void* memory) { return forget(memory, "cudaHostUnregister"); }

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t stream) {
  const std::lock_guard lock(machine().mutex);
  *memory = allocate(gpu_of(stream), bytes, false);
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  Machine& m = machine();
  const std::lock_guard lock(m.mutex);
  auto* address = static_cast<std::byte*>(memory);
  // After a race, work that uses the memory may still be queued.
  const std::shared_ptr<void> last_use(memory, [](void* owned) {
    if (machine().faults.empty()) deallocate(owned);
  });
  enqueue(stream, kernel("cudaFreeAsync", {{memory, m.allocations.at(address).bytes, true}},
                         [last_use] {}));
  // A graph's memory is there again for each replay.
  const std::shared_ptr<void> entry(
      address, [last_use](std::byte* gone) { machine().allocations.erase(gone); });
  tie_to_capture(stream, entry);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  const std::lock_guard lock(machine().mutex);
  enqueue(stream,
          kernel("a memset", {{to, bytes, true}}, [=] { std::memset(backing(to), value, bytes); }));
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  std::unique_lock lock(machine().mutex);
  const int sides = (backing(from) != from ? 2 : 0) + (backing(to) != to ? 1 : 0);
  if (kind != cudaMemcpyDefault && kind != sides) machine().fault("a copy names the wrong sides");
  const bool from_pageable = backing(from) == from && machine().find(from) == nullptr;
  const bool to_pageable = backing(to) == to && machine().find(to) == nullptr;
  std::vector<Span> spans;
  if (!from_pageable) spans.push_back({from, bytes, false});
  if (!to_pageable) spans.push_back({to, bytes, true});
  enqueue(stream, kernel("a copy", std::move(spans),
                         [=] { std::memcpy(backing(to), backing(from), bytes); }));
  lock.unlock();
  // With pageable memory the call may wait for the stream.
  return from_pageable || to_pageable ? cudaStreamSynchronize(stream) : cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)
