#include "quantized/walk.hpp"

#include <algorithm>

#include "tensor/order.hpp"

namespace qccl::detail {

Walk::Pieces::Pieces(const DeviceStream& on, const TensorView& view, std::size_t step)
    : on_(on), view_(strided(view)), dtype_(view.dtype()) {
  if (!view.contiguous()) scratch_ = on.codec.borrow(bytes_of(dtype_, step), on.stream);
}

std::byte* Walk::Pieces::at(Piece piece) const {
  return scratch_ ? scratch_.get() : view_.data + bytes_of(dtype_, piece.first);
}

std::byte* Walk::Pieces::read(Piece piece) const {
  if (scratch_) {
    on_.codec.gather(view_, bytes_of(dtype_, piece.first), bytes_of(dtype_, piece.count),
                     scratch_.get(), on_.launch());
  }
  return at(piece);
}

template <class Kernel>
void Walk::Pieces::write(Piece piece, Kernel kernel) const {
  kernel(at(piece), on_.launch(scratch_ ? 0 : view_.run));
  if (scratch_) {
    on_.codec.scatter(scratch_.get(), view_, bytes_of(dtype_, piece.first),
                      bytes_of(dtype_, piece.count), on_.launch());
  }
}

Walk::Walk(const DeviceStream& on, const TensorView& values, const TensorView& data,
           const Layout& layout)
    : on_(on),
      order_(choose(on, {values, data, layout.grouping()}, layout)),
      step_(longest_piece()),
      values_(on, order_.values, step_),
      data_(on, order_.data, step_) {}

/// Where values and codes differ in order, one of them is transposed. The codes are the smaller,
/// but a piece must also hold enough rows to use whole cache lines.
Walk::Order Walk::choose(const DeviceStream& on, const Order& row_major, const Layout& layout) {
  const MemoryOrder memory(row_major.values);
  // Blocks and pairs of 4-bit codes are made of neighbours in row-major order.
  const bool pairs = bits_of(row_major.data.dtype()) == 4;
  if (memory.row_major() || layout.block != 0 || layout.has_block_shape() || pairs ||
      !std::ranges::equal(row_major.values.shape(), layout.shape())) {
    return row_major;
  }
  Layout permuted = layout;
  for (std::uint8_t place = 0; place < layout.dims; ++place) {
    permuted.sizes[place] = layout.sizes[memory[place]];
    if (layout.axis == memory[place]) permuted.axis = place;
  }
  Order other{memory.apply(row_major.values), {}, permuted.grouping()};
  if (row_major.data.count() != 0) other.data = memory.apply(row_major.data);

  const auto pieces_a_panel = [&](const TensorView& view) {
    return ceil_div(Tiling(strided(view)).panel, bytes_of(DType::float32, on.chunk));
  };
  const bool better =
      pieces_a_panel(other.data) <= std::max<std::size_t>(1, pieces_a_panel(row_major.values));
  return better ? other : row_major;
}

/// Narrower elements than fp32 fit more in a chunk.
std::size_t Walk::longest_piece() const {
  const auto most = [&](const TensorView& view) {
    return view.contiguous() ? all().count : on_.chunk * sizeof(float) / bytes_of(view.dtype());
  };
  return std::min({all().count, most(order_.values), most(order_.data)});
}

std::size_t Walk::stretch() const {
  return order_.values.contiguous() && order_.data.contiguous() ? on_.chunk : step_;
}

/// Calls `body(piece, codes)`, with the piece's first element as value 0.
template <class Body>
void Walk::for_each_piece(Piece range, Codes codes, Body body) const {
  for (std::size_t done = 0; done < range.count; done += step_, codes.phase += step_) {
    body(Piece{range.first + done, std::min(step_, range.count - done)}, codes);
  }
}

void Walk::observe(Piece range, const Codes& codes, Reach* reach) const {
  for_each_piece(range, codes, [&](Piece piece, const Codes& own) {
    on_.codec.observe(order_.values.dtype(), values_.read(piece), own, reach, piece.count,
                      on_.launch());
  });
}

void Walk::quantize(Piece range, const Codes& codes, bool rereading) const {
  for_each_piece(range, codes, [&](Piece piece, Codes& own) {
    data_.write(piece, [&](std::byte* to, Launch launch) {
      own.data = to;
      launch.rereading = rereading && order_.values.contiguous();
      on_.codec.quantize(order_.values.dtype(), values_.read(piece), own, piece.count, launch);
    });
  });
}

void Walk::dequantize(Piece range, const Codes& codes) const {
  for_each_piece(range, codes, [&](Piece piece, Codes& own) {
    own.data = data_.read(piece);
    values_.write(piece, [&](std::byte* to, Launch launch) {
      on_.codec.dequantize({&own, 1}, 1, order_.values.dtype(), to, piece.count, launch);
    });
  });
}

}  // namespace qccl::detail
