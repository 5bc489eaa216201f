#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "qccl/device.hpp"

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
};

/// The memory that --device names. Throws ArgumentError.
std::unique_ptr<Memory> make_memory(const std::string& device);

}  // namespace qccl::perf
