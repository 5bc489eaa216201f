#include "quantized/quantize.hpp"

#include <algorithm>
#include <memory>

#include "codec/codes/ranges.hpp"
#include "format/constants.hpp"
#include "support/text.hpp"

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
  Pieces(const DeviceStream& on, const TensorView& view)
      : on_(on), view_(strided(view)), dtype_(view.dtype()), count_(view.count()), step_(count_) {
    if (view.contiguous()) return;
    step_ = std::min(step_, on.chunk);
    scratch_ = on.codec.allocate(bytes_of(dtype_, step_));
  }

  DType dtype() const { return dtype_; }
  std::size_t count() const { return count_; }
  /// The largest piece.
  std::size_t step() const { return step_; }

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
  std::size_t count_;
  std::size_t step_;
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

void observe(const DeviceStream& on, const Pieces& values, const Codes& grouping, Reach* reach) {
  for_each_piece(values.count(), values.step(), [&](Piece piece) {
    on.codec.observe(values.dtype(), values.read(piece), piece_of(grouping, piece, nullptr), reach,
                     piece.count, on.launch());
  });
}

void write_codes(const DeviceStream& on, const Pieces& values, const Codes& codes,
                 const Pieces& data) {
  for_each_piece(values.count(), std::min(values.step(), data.step()), [&](Piece piece) {
    data.write(piece, [&](std::byte* to, Launch launch) {
      on.codec.quantize(values.dtype(), values.read(piece), piece_of(codes, piece, to), piece.count,
                        launch);
    });
  });
}

/// The reach of a whole tensor, whose bits exceed infinity's if it holds a NaN.
Reach reach_of(const DeviceStream& on, const Pieces& values) {
  const Tally<Reach> reach(on, 1);
  observe(on, values, {.run = std::max<std::size_t>(values.count(), 1)}, reach.get());
  return reach.front();
}

/// Writes parameters that cover the values, or throws and says why none do.
void cover(const DeviceStream& on, const Pieces& values, const Layout& layout, const Codes& codes) {
  const Tally<Reach> reaches(on, codes.groups);
  observe(on, values, codes, reaches.get());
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

  const Pieces from(on, values);
  cover(on, from, layout, codes);
  const Pieces data(on, output.data);
  write_codes(on, from, codes, data);
  on.codec.synchronize(on.stream);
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
  const Pieces from(on, values);
  cover(on, from, layout, trial);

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

  const Pieces from(on, values);
  if (!is_fp8(layout.dtype)) {
    const Reach reach = reach_of(on, from);
    if (std::max(reach.below, reach.above) > infinity_bits) {
      reject("values holds a NaN, which ", to_string(layout.dtype), " codes cannot hold");
    }
  }
  const Pieces data(on, output.data);
  write_codes(on, from, codes, data);
  on.codec.synchronize(on.stream);
}

void dequantize(const DeviceStream& on, const QuantizedView& input, const TensorView& values) {
  const Layout layout = check_pair(on, values, input, "input");
  check_writable(values, "values");
  if (overlap(input, values)) reject("values shares memory with input");
  const Codes codes = codes_of(layout, input);
  on.check_parameters(codes, "input");

  const Pieces data(on, input.data);
  const Pieces output(on, values);
  for_each_piece(values.count(), std::min(data.step(), output.step()), [&](Piece piece) {
    const Codes term = piece_of(codes, piece, data.read(piece));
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
