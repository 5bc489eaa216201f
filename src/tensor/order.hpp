#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "qccl/tensor.hpp"

namespace qccl::detail {

/// The order in which a view's dimensions lie in memory, widest stride first. Work that treats each
/// element alone may follow it instead of the row-major order, if all its operands do.
class MemoryOrder {
 public:
  explicit MemoryOrder(const TensorView& view);

  bool row_major() const;
  /// The dimension that comes at `place`.
  std::size_t operator[](std::size_t place) const { return dims_[place]; }

  /// `view`, which has the same shape as the first one, with its dimensions in this order. A
  /// permutation of a contiguous tensor is contiguous in its own order.
  TensorView apply(const TensorView& view) const;

 private:
  std::array<std::uint8_t, max_dims> dims_{};
};

/// Two lists have the same hash if their memory orders visit the same elements in the same turn.
/// It is 0 if that is the row-major order.
std::uint64_t hash_memory_orders(std::span<const TensorView> views);

}  // namespace qccl::detail
