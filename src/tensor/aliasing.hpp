#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "qccl/tensor.hpp"

namespace qccl::detail {

/// The addresses that a view spans, from `low` up to `high`. It must have elements.
struct Extent {
  std::intptr_t low, high;
};
Extent extent_of(const TensorView& view);

/// Checks how the tensors of one call share memory.
///
/// Each is added with its position: the offset of its first byte in the data that the call moves.
/// An input and an output may share a byte only if it has the same position in both.
class Aliasing {
 public:
  explicit Aliasing(std::size_t tensors) { entries_.reserve(tensors); }

  /// The views must outlive this object.
  void add_input(const TensorView& view, std::size_t position) { add(view, position, false); }
  void add_output(const TensorView& view, std::size_t position) { add(view, position, true); }

  /// Whether the call is in place. Throws ArgumentError for any other overlap with an output.
  bool check();

  struct Entry {
    /// The addresses that it spans.
    std::intptr_t low, high;
    const TensorView* view;
    std::size_t position;
    bool output;
  };

 private:
  void add(const TensorView& view, std::size_t position, bool output);

  std::vector<Entry> entries_;
};

}  // namespace qccl::detail
