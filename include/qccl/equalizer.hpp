#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "qccl/format.hpp"
#include "qccl/tensor.hpp"

namespace qccl {

namespace detail {
class EqualizedCall;
struct EqualizerState;
}  // namespace detail

/// Gives each tensor in a list of gradients its own precision, whatever its neighbours. Vectors
/// travel exact, no block spans two tensors, and each matrix is divided by scales for its columns
/// and rows before it is quantized. docs/gradients.md has the details.
///
/// The scales come from the calls so far, so use one for each list, on all ranks. There is nothing
/// to save: it starts afresh whenever the shapes, the formats or the communicator change.
class Equalizer {
 public:
  /// What sets one tensor of the list apart.
  struct Tensor {
    /// Replaces the call's format, even for a vector.
    std::optional<Format> format;
    /// In reduce_scatter and all_gather, the axis along which the ranks' shards join.
    int axis = 0;
  };

  Equalizer() = default;
  /// `tensors` has an entry for each tensor of the list.
  explicit Equalizer(std::vector<Tensor> tensors) : tensors_(std::move(tensors)) {}
  Equalizer(std::initializer_list<Tensor> tensors) : tensors_(tensors) {}
  Equalizer(Equalizer&&) = default;
  Equalizer& operator=(Equalizer&&) = default;

  /// Whether a tensor of this shape counts as a matrix, and so takes the call's format.
  static bool is_matrix(Dims shape);

 private:
  friend detail::EqualizedCall;

  std::vector<Tensor> tensors_;
  std::shared_ptr<detail::EqualizerState> state_;
};

}  // namespace qccl
