#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "qccl/delta.hpp"

// Weights as deltas see them: tensors in the order of their names, each cut into pieces.
namespace qccl::detail {

/// The most values in a piece. A piece has a checksum of its own, and is mended as a whole.
inline constexpr std::size_t piece_values = std::size_t{1} << 18;

/// A stretch of a tensor's bytes, in row-major order.
struct Piece {
  /// The tensor's place among the weights.
  std::size_t tensor;
  DType dtype;
  std::size_t offset, bytes;
};

/// The checked tensors of a Weights, which outlives it.
class WeightList {
 public:
  struct Entry {
    std::string_view name;
    const TensorView* view;
    /// The first entry with the very same view, which may be this one.
    std::size_t original;
  };

  /// Throws ArgumentError if a tensor cannot be read or, for an `output`, written. No output may
  /// share memory with another, unless they are tied.
  WeightList(const Weights& weights, bool output, const OnGpu& gpu);

  std::size_t size() const { return entries_.size(); }
  const Entry& operator[](std::size_t tensor) const { return entries_[tensor]; }
  bool is_tied(std::size_t tensor) const { return entries_[tensor].original != tensor; }
  std::vector<Piece> pieces(std::size_t tensor) const;
  /// The bytes of the largest piece of any tensor.
  std::size_t largest_piece() const { return largest_piece_; }

  /// A line for each tensor, with its name, dtype and shape.
  std::string manifest() const;

 private:
  std::vector<Entry> entries_;
  std::size_t largest_piece_ = 0;
};

/// Throws an ArgumentError that names the first tensor in which two manifests differ, if any does.
void check_alike(std::string_view a, std::string_view owner_of_a, std::string_view b,
                 std::string_view owner_of_b);

/// Shows one piece at a time as contiguous host memory: its own where it is that, or else a copy.
class PieceWindow {
 public:
  PieceWindow(const WeightList& weights, OnGpu gpu) : weights_(weights), gpu_(std::move(gpu)) {}

  /// Without `load`, what a copy holds is undefined.
  std::span<std::byte> open(const Piece& piece, bool load = true);
  /// Makes the changes to the open piece the tensor's.
  void store(const Piece& piece);

 private:
  std::byte* on_gpu(const TensorView& view, const Piece& piece);

  const WeightList& weights_;
  OnGpu gpu_;
  std::shared_ptr<std::byte> host_copy_, gpu_copy_;
};

}  // namespace qccl::detail
