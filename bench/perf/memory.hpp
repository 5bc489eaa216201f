#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "qccl/transport.hpp"
#include "world.hpp"

namespace qccl::perf {

/// Where the benchmark keeps its tensors.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual Device device() const = 0;
  virtual Stream stream() const = 0;
  virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) = 0;

  /// Copies between this memory and the host's, in either direction.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

  /// Returns once all work on the stream has finished.
  virtual void synchronize() = 0;

  /// Lets a transport carry tensors in this memory.
  virtual std::unique_ptr<Transport> serve(std::unique_ptr<Transport> transport) = 0;

  /// Captures the work that `calls` enqueue in a graph, and returns what launches it.
  virtual std::function<void()> capture(const std::function<void()>& calls) = 0;
};

/// Called on all ranks together. Throws ArgumentError on all or none.
using MakeMemory = std::unique_ptr<Memory> (*)(World& world);

std::unique_ptr<Memory> host_memory(World& world);
/// Gives each rank of a host the next GPU. Null in a build without CUDA.
extern const MakeMemory cuda_memory;

}  // namespace qccl::perf
