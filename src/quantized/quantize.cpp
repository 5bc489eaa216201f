#include "quantized/quantize.hpp"

#include <algorithm>
#include <memory>
#include <optional>

#include "codec/codes/ranges.hpp"
#include "format/constants.hpp"
#include "support/text.hpp"
#include "tensor/order.hpp"

namespace qccl {
namespace detail {
namespace {

/// Elements [first, first + count) of a tensor.
struct Piece {
  std::size_t first = 0;
  std::size_t count = 0;
};

template <class Body>
void for_each_piece(std::size_t count, std::size_t step, Body body) {
  for (std::size_t first = 0; first < count; first += step) {
    body(Piece{first, std::min(step, count - first)});
  }
}

/// Gives a kernel contiguous pieces of a view: its own memory, or a chunk of scratch if it is
/// strided.
class Pieces {
 public:
  /// No piece has more than `step` elements.
  Pieces(const DeviceStream& on, const TensorView& view, std::size_t step)
      : on_(on), view_(strided(view)), dtype_(view.dtype()) {
    if (!view.contiguous()) scratch_ = on.codec.allocate(bytes_of(dtype_, step));
  }

  std::byte* at(Piece piece) const {
    return scratch_ ? scratch_.get() : view_.data + bytes_of(dtype_, piece.first);
  }
  std::byte* read(Piece piece) const {
    if (scratch_) {
      on_.codec.gather(view_, bytes_of(dtype_, piece.first), bytes_of(dtype_, piece.count),
                       scratch_.get(), on_.launch());
    }
    return at(piece);
  }

  /// Calls `kernel(to, launch)` to fill the piece.
  template <class Kernel>
  void write(Piece piece, Kernel kernel) const {
    kernel(at(piece), on_.launch(scratch_ ? 0 : view_.run));
    if (scratch_) {
      on_.codec.scatter(scratch_.get(), view_, bytes_of(dtype_, piece.first),
                        bytes_of(dtype_, piece.count), on_.launch());
    }
  }

 private:
  const DeviceStream& on_;
  Strided view_;
  DType dtype_;
  std::shared_ptr<std::byte> scratch_;
};

/// An array in the device's memory that kernels add to.
template <class T>
class Tally {
 public:
  Tally(const DeviceStream& on, std::size_t count)
      : on_(on), memory_(on.codec.allocate(count * sizeof(T))) {
    on.codec.zero(memory_.get(), count * sizeof(T), on.launch());
  }

  T* get() const { return reinterpret_cast<T*>(memory_.get()); }

  /// Waits for the kernels.
  T front() const {
    T value{};
    on_.codec.copy(memory_.get(), reinterpret_cast<std::byte*>(&value), sizeof(T), on_.launch());
    on_.codec.synchronize(on_.stream);
    return value;
  }

 private:
  const DeviceStream& on_;
  std::shared_ptr<std::byte> memory_;
};

/// `codes` for the piece, which is at `data`.
Codes piece_of(Codes codes, Piece piece, std::byte* data) {
  codes.data = data;
  codes.phase += piece.first;
  return codes;
}

/// Values and their codes, in the order in which to visit them.
struct Walk {
  TensorView values;
  TensorView data;
  Codes codes;

  /// The elements in a piece. Narrower ones than fp32 fit more in a chunk.
  std::size_t step(const DeviceStream& on) const {
    const auto most = [&](const TensorView& view) {
      return view.contiguous() ? values.count() : on.chunk * sizeof(float) / bytes_of(view.dtype());
    };
    return std::min({values.count(), most(values), most(data)});
  }
};

/// Follows the memory of `values`, if their groups allow that. `data` is empty if there is none.
std::optional<Walk> in_memory_order(const Walk& walk, const Layout& layout) {
  const MemoryOrder order(walk.values);
  // Blocks and pairs of 4-bit codes are made of neighbours in row-major order.
  const bool pairs = bits_of(walk.data.dtype()) == 4;
  if (order.row_major() || layout.block != 0 || pairs ||
      !std::ranges::equal(walk.values.shape(), layout.shape())) {
    return std::nullopt;
  }
  Walk reordered{order.apply(walk.values), {}, walk.codes};
  if (walk.data.count() != 0) reordered.data = order.apply(walk.data);
  std::optional<int> axis;
  for (int place = 0; place < layout.dims; ++place) {
    if (layout.axis == order[place]) axis = place;
  }
  reordered.codes.run = layout_of(reordered.values, axis, 0, "values").run();
  return reordered;
}

/// Where values and codes differ in order, one of them is transposed. The codes are the smaller,
/// but a piece must also hold enough rows to use whole cache lines.
Walk choose_walk(const DeviceStream& on, const Walk& row_major, const Layout& layout) {
  const auto pieces_a_panel = [&](const TensorView& view) {
    return ceil_div(Tiling(strided(view)).panel, bytes_of(DType::float32, on.chunk));
  };
  const std::optional<Walk> other = in_memory_order(row_major, layout);
  const bool better = other && pieces_a_panel(other->data) <=
                                   std::max<std::size_t>(1, pieces_a_panel(row_major.values));
  return better ? *other : row_major;
}

void observe(const DeviceStream& on, const Walk& walk, Reach* reach) {
  const std::size_t step = walk.step(on);
  const Pieces values(on, walk.values, step);
  for_each_piece(walk.values.count(), step, [&](Piece piece) {
    on.codec.observe(walk.values.dtype(), values.read(piece), piece_of(walk.codes, piece, nullptr),
                     reach, piece.count, on.launch());
  });
}

void write_codes(const DeviceStream& on, const Walk& walk) {
  const std::size_t step = walk.step(on);
  const Pieces values(on, walk.values, step);
  const Pieces data(on, walk.data, step);
  for_each_piece(walk.values.count(), step, [&](Piece piece) {
    data.write(piece, [&](std::byte* to, Launch launch) {
      on.codec.quantize(walk.values.dtype(), values.read(piece), piece_of(walk.codes, piece, to),
                        piece.count, launch);
    });
  });
  on.codec.synchronize(on.stream);
}

/// The reach of a whole tensor, whose bits exceed infinity's if it holds a NaN.
Reach reach_of(const DeviceStream& on, const TensorView& values) {
  const Tally<Reach> reach(on, 1);
  const Codes one_group{.run = std::max<std::size_t>(values.count(), 1)};
  observe(on, {MemoryOrder(values).apply(values), {}, one_group}, reach.get());
  return reach.front();
}

/// Writes parameters that cover the values, or throws and says why none do.
void cover(const DeviceStream& on, const TensorView& values, const Layout& layout,
           const Codes& codes) {
  const Tally<Reach> reaches(on, codes.groups);
  observe(on, choose_walk(on, {values, {}, codes}, layout), reaches.get());
  on.codec.calibrate(reaches.get(), codes, on.launch());
  const Tally<std::uint32_t> faults(on, 1);
  on.codec.inspect(codes, faults.get(), on.launch());
  if (faults.front() == 0) return;

  const Reach reach = reach_of(on, values);
  const std::uint32_t furthest = std::max(reach.below, reach.above);
  if (furthest >= infinity_bits) {
    reject("values holds ", furthest == infinity_bits ? "an Inf" : "a NaN",
           ", which no scale covers");
  }
  if (reach.below != 0 && !layout.zero_point && code_range(layout.dtype).lowest == 0) {
    reject("values holds a negative number, which ", to_string(layout.dtype),
           " codes cannot cover without zero points");
  }
  reject("values needs a scale that is too large for ", to_string(codes.scale_dtype));
}

void check_values(const DeviceStream& on, const TensorView& values) {
  check_readable(values, "values");
  on.check_device(values, "values");
  if (!is_compressible(values.dtype())) {
    reject("values has dtype ", to_string(values.dtype()),
           ": expected float32, float16 or bfloat16");
  }
}

Layout check_pair(const DeviceStream& on, const TensorView& values, const QuantizedView& view,
                  const Name& name) {
  check_values(on, values);
  const Layout layout = layout_of(view, name);
  on.check_device(view, name);
  if (!layout.quantized()) reject(name, " has no scale");
  const bool flat = values.shape().size() <= 1 || layout.dims <= 1;
  if (flat ? values.count() != layout.count()
           : !std::ranges::equal(values.shape(), layout.shape())) {
    reject("values is ", to_string(layout_of(values, std::nullopt, 0, "values")), " and ", name,
           " is ", to_string(layout), ": expected the same shape, or one of them flat");
  }
  return layout;
}

}  // namespace

QuantizedTensor quantize(const DeviceStream& on, const TensorView& values, const Scheme& scheme) {
  check_values(on, values);
  Layout layout = layout_of(values, scheme.axis, scheme.block, "the scheme");
  layout.dtype = scheme.codes;
  layout.scale = DType::float32;
  if (!scheme.symmetric && !is_fp8(scheme.codes)) layout.zero_point = DType::int32;
  check_layout(layout, "the scheme");

  const std::size_t scale = round_up(layout.data_bytes(), cache_line);
  const std::size_t zero_point = scale + round_up(layout.scale_bytes(), cache_line);
  auto storage = on.codec.allocate(zero_point + layout.zero_point_bytes());
  std::byte* base = storage.get();
  const QuantizedView output = view_of(layout, base, base + scale, base + zero_point, on.device);
  const Codes codes = codes_of(layout, output);

  cover(on, values, layout, codes);
  write_codes(on, choose_walk(on, {values, output.data, codes}, layout));
  return {output, std::move(storage)};
}

void calibrate(const DeviceStream& on, const TensorView& values, const QuantizedView& output) {
  const Layout layout = check_pair(on, values, output, "output");
  check_writable(output, "output");
  if (overlap(output.scale, values) || overlap(output.zero_point, values)) {
    reject("values shares memory with the parameters of output");
  }

  // The parameters go to scratch first, so that an error leaves the caller's as they were.
  const auto scratch = on.codec.allocate(layout.scale_bytes() + layout.zero_point_bytes());
  const Codes trial =
      codes_of(layout, nullptr, scratch.get(), scratch.get() + layout.scale_bytes());
  cover(on, values, layout, trial);

  const auto publish = [&](const std::byte* parameters, const TensorView& to) {
    if (to.count() == 0) return;
    on.codec.copy(parameters, static_cast<std::byte*>(to.data()), to.bytes(), on.launch());
  };
  publish(trial.scale, output.scale);
  publish(trial.zero_point, output.zero_point);
  on.codec.synchronize(on.stream);
}

void quantize_into(const DeviceStream& on, const TensorView& values, const QuantizedView& output) {
  const Layout layout = check_pair(on, values, output, "output");
  check_writable(output.data, "output.data");
  if (overlap(output.data, values) || overlap(output.data, output.scale) ||
      overlap(output.data, output.zero_point)) {
    reject("output.data shares memory with values or with its own parameters");
  }
  const Codes codes = codes_of(layout, output);
  on.check_parameters(codes, "output");

  if (!is_fp8(layout.dtype)) {
    const Reach reach = reach_of(on, values);
    if (std::max(reach.below, reach.above) > infinity_bits) {
      reject("values holds a NaN, which ", to_string(layout.dtype), " codes cannot hold");
    }
  }
  write_codes(on, choose_walk(on, {values, output.data, codes}, layout));
}

void dequantize(const DeviceStream& on, const QuantizedView& input, const TensorView& values) {
  const Layout layout = check_pair(on, values, input, "input");
  check_writable(values, "values");
  if (overlap(input, values)) reject("values shares memory with input");
  const Codes codes = codes_of(layout, input);
  on.check_parameters(codes, "input");

  const Walk walk = choose_walk(on, {values, input.data, codes}, layout);
  const std::size_t step = walk.step(on);
  const Pieces data(on, walk.data, step);
  const Pieces output(on, walk.values, step);
  for_each_piece(values.count(), step, [&](Piece piece) {
    const Codes term = piece_of(walk.codes, piece, data.read(piece));
    output.write(piece, [&](std::byte* to, Launch launch) {
      on.codec.dequantize({&term, 1}, 1, values.dtype(), to, piece.count, launch);
    });
  });
  on.codec.synchronize(on.stream);
}

}  // namespace detail

QuantizedTensor quantize(const TensorView& values, const Scheme& scheme) {
  return detail::in_call("quantize",
                         [&] { return detail::quantize(detail::on_host(), values, scheme); });
}

void calibrate(const TensorView& values, const QuantizedView& output) {
  detail::in_call("calibrate", [&] { detail::calibrate(detail::on_host(), values, output); });
}

void quantize_into(const TensorView& values, const QuantizedView& output) {
  detail::in_call("quantize_into",
                  [&] { detail::quantize_into(detail::on_host(), values, output); });
}

void dequantize(const QuantizedView& input, const TensorView& values) {
  detail::in_call("dequantize", [&] { detail::dequantize(detail::on_host(), input, values); });
}

}  // namespace qccl
