#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

namespace qccl::detail {

/// Memory that only grows, so that the steady state allocates none.
class Arena {
 public:
  using Allocate = std::function<std::shared_ptr<std::byte>(std::size_t)>;

  Arena(Allocate allocate, std::size_t limit) : allocate_(std::move(allocate)), limit_(limit) {}

  /// What users of the arena size their requests by.
  std::size_t limit() const { return limit_; }

  /// At least `bytes` of memory, with undefined contents. Invalidates earlier results.
  std::byte* reserve(std::size_t bytes) {
    if (bytes > bytes_) {
      // Doubling keeps a run of growing calls to a few allocations.
      bytes = std::max(bytes, std::min(2 * bytes_, limit_));
      memory_.reset();
      bytes_ = 0;
      memory_ = allocate_(bytes);
      bytes_ = bytes;
    }
    return memory_.get();
  }

 private:
  Allocate allocate_;
  std::size_t limit_;
  std::shared_ptr<std::byte> memory_;
  std::size_t bytes_ = 0;
};

}  // namespace qccl::detail
