#pragma once

#include <array>
#include <cstddef>

#include "codec/codec.hpp"
#include "codec/stages.hpp"

namespace qccl::detail {

/// Moves over a fused step a tile at a time, and says where that tile of each operand is.
///
/// The stages take only whole tiles. A step's last few values get a tile of their own, whose
/// operands are zero-padded copies in the window; `advance` writes the outputs back.
class Window {
 public:
  Window(Format format, DTypes dtypes);

  /// Starts at the first tile. `step` must outlive the walk.
  void open(const FusedStep& step);
  void advance();
  [[nodiscard]] bool done() const { return first_ == step_->count; }

  [[nodiscard]] std::size_t first() const { return first_; }
  /// The step's values in this tile.
  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] Tile tile() const { return tile_; }
  [[nodiscard]] bool padded() const { return count_ != tile_.size; }

  /// The term that is not encoded.
  const std::byte* input(Term term) {
    const std::size_t element = step_->weight == 1 ? element_ : sizeof(float);
    const std::byte* const values = term.data + first_ * element;
    return padded() ? pad(values, count_ * element, input_) : values;
  }

  /// Valid until the next call.
  Planes<const std::byte> encoded_term(Term term) {
    return padded() ? pad(planes_in_step(term.data)) : planes_in_step(term.data);
  }

  Planes<std::byte> encoded_result() {
    return padded() ? planes_in_pad(result_) : planes_in_step(step_->encoded);
  }

  std::byte* stored() {
    return padded() ? stored_.data() : step_->stored + first_ * stored_element_;
  }

  std::byte* residual() { return padded() ? residual_.data() : residual_in_step(); }

 private:
  using Pad = std::array<std::byte, max_block * sizeof(float)>;

  /// The planes, from value `first` on, of an encoded form with `blocks` blocks.
  template <class Byte>
  Planes<Byte> planes(Byte* data, std::size_t blocks, std::size_t first) const {
    const std::size_t octets = (blocks << tile_.shift) / 8;
    return {data + first / 8 * low_bits_, data + octets * low_bits_ + first / 8 * high_bits_,
            data + octets * (low_bits_ + high_bits_) + (first >> tile_.shift) * header_bytes_};
  }

  template <class Byte>
  Planes<Byte> planes_in_step(Byte* data) const {
    return planes(data, step_blocks_, first_);
  }

  Planes<std::byte> planes_in_pad(Pad& pad) const { return planes(pad.data(), tile_.blocks(), 0); }

  [[nodiscard]] std::byte* residual_in_step() const {
    return reinterpret_cast<std::byte*>(step_->residual) + first_ * sizeof(float);
  }

  void choose_tile();
  static const std::byte* pad(const std::byte* from, std::size_t bytes, Pad& to);
  Planes<const std::byte> pad(Planes<const std::byte> from);
  void copy_tail(Planes<const std::byte> from, Planes<std::byte> to) const;

  Format format_;
  std::size_t element_;
  std::size_t stored_element_;
  std::size_t low_bits_;
  std::size_t high_bits_;
  std::size_t header_bytes_;

  const FusedStep* step_ = nullptr;
  std::size_t step_blocks_ = 0;
  std::size_t first_ = 0;
  std::size_t count_ = 0;
  Tile tile_;

  Pad input_;
  Pad term_;
  Pad result_;
  Pad stored_;
  Pad residual_;
};

}  // namespace qccl::detail
