#pragma once

// The conformance suite's surroundings on a GPU, real or simulated.

#include <cuda_runtime_api.h>

#include <functional>
#include <optional>
#include <string_view>

#include "cuda/transport/stream.hpp"
#include "harness/tensor.hpp"
#include "harness/world.hpp"
#include "qccl/nccl.hpp"

namespace qccl::conformance {

/// Throws unless `status` is success.
void must(cudaError_t status);

/// Memory on the current GPU, which a stream of its own allocates, fills and frees.
class GpuMemory final : public Memory {
 public:
  Device device() const override { return Device::cuda; }
  Stream stream() const override { return stream_.get(); }
  std::shared_ptr<std::byte> allocate(std::size_t bytes) override;
  void upload(std::span<const std::byte> from, std::byte* to) override;
  void download(const std::byte* from, std::span<std::byte> to) override;
  void synchronize() override;

 private:
  detail::OwnedStream stream_ = detail::make_stream();
};

/// Enqueues a copy of one dense tensor to another.
void enqueue_copy(const Tensor& from, const Tensor& to, Stream stream);

/// What `calls` enqueue on a stream, as a CUDA graph. The capture binds every thread.
class Graph {
 public:
  Graph(Stream stream, const std::function<void()>& calls);
  void launch(Stream stream) const;

 private:
  std::unique_ptr<CUgraphExec_st, detail::Destroy<cudaGraphExecDestroy>> exec_;
};

/// Whether a launcher's argument names NCCL or the local transport. Empty if neither.
std::optional<bool> names_nccl(std::string_view transport);

/// Gives the rank a GPU, and lets its transports carry GPU tensors.
void equip_with_cuda(World& world);
std::unique_ptr<Transport> connect_nccl(const World& world, const NcclConfig& config = {});
/// Gives the rank a GPU, and NCCL transports.
void equip_with_nccl(World& world);

/// How often this thread has made CUDA wait, query or allocate. Only the simulator can count that.
inline std::size_t (*count_stalls)() = nullptr;
/// The bytes that qccl has ever allocated on the current GPU. Likewise.
inline std::size_t (*count_allocated)() = nullptr;

}  // namespace qccl::conformance
