#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "memory.hpp"
#include "qccl/tensor.hpp"

namespace qccl::perf {

/// The tensors of one argument of a collective: equal parts, one for each rank or one in all.
class Buffer {
 public:
  /// Each part has `count` elements. It is cut into `tensors` separate allocations, or one for each
  /// element if that is fewer; but if `tensors` is 1, all parts share one allocation.
  Buffer(Memory& memory, DType dtype, int parts, std::size_t count, std::size_t tensors = 1);

  std::span<const TensorView> whole() const { return whole_; }
  std::span<const TensorView> part(int index) const;

  /// Writes `pattern`, repeated, over `tensors`.
  void fill(std::span<const TensorView> tensors, std::span<const std::byte> pattern) const;

  /// Writes bytes that are no valid result: NaN for floats.
  void poison() const;

  /// Calls `visit` with successive runs of a part's elements, copied to the host.
  void read(int index, const std::function<void(std::span<const std::byte>)>& visit) const;

 private:
  Memory* memory_;
  std::vector<std::shared_ptr<std::byte>> storage_;
  std::vector<TensorView> whole_;
  std::vector<TensorView> pieces_;
  std::size_t pieces_per_part_;
};

}  // namespace qccl::perf
