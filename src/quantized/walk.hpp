#pragma once

#include <cstddef>
#include <memory>

#include "quantized/device_stream.hpp"

namespace qccl::detail {

/// Elements [first, first + count) of a tensor.
struct Piece {
  std::size_t first = 0;
  std::size_t count = 0;
};

/// Takes a codec over values and their codes, whatever their strides, in the order that suits their
/// memory. Each operation covers a range of that order, whose first element is value 0 of `codes`.
class Walk {
 public:
  /// `data` is empty if no codes are read or written.
  Walk(const DeviceStream& on, const TensorView& values, const TensorView& data,
       const Layout& layout);

  /// Of the elements in this order. Their groups keep their numbers.
  const Grouping& grouping() const { return order_.grouping; }
  Piece all() const { return {0, order_.values.count()}; }
  /// How many elements to observe and then quantize while they are in cache.
  std::size_t stretch() const;

  void observe(Piece range, const Codes& codes, Reach* reach) const;
  /// If `rereading`, the range has just been observed, and the next one will be.
  void quantize(Piece range, const Codes& codes, bool rereading = false) const;
  void dequantize(Piece range, const Codes& codes) const;

 private:
  struct Order {
    TensorView values;
    TensorView data;
    Grouping grouping;
  };

  /// Gives a kernel contiguous pieces of a view: its own memory, or scratch if it is strided.
  class Pieces {
   public:
    /// No piece has more than `step` elements.
    Pieces(const DeviceStream& on, const TensorView& view, std::size_t step);

    std::byte* read(Piece piece) const;
    /// Calls `kernel(to, launch)` to fill the piece.
    template <class Kernel>
    void write(Piece piece, Kernel kernel) const;

   private:
    std::byte* at(Piece piece) const;

    const DeviceStream& on_;
    Strided view_;
    DType dtype_;
    std::shared_ptr<std::byte> scratch_;
  };

  static Order choose(const DeviceStream& on, const Order& row_major, const Layout& layout);
  std::size_t longest_piece() const;
  template <class Body>
  void for_each_piece(Piece range, Codes codes, Body body) const;

  const DeviceStream& on_;
  Order order_;
  std::size_t step_;
  Pieces values_, data_;
};

}  // namespace qccl::detail
