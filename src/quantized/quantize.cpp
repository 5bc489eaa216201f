#include "quantized/quantize.hpp"

#include <algorithm>
#include <memory>

#include "codec/codes/ranges.hpp"
#include "format/constants.hpp"
#include "support/text.hpp"
#include "tensor/check.hpp"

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
  Pieces(const Site& site, const TensorView& view)
      : site_(site),
        view_(strided(view)),
        dtype_(view.dtype()),
        count_(view.count()),
        step_(count_) {
    if (view.contiguous()) return;
    step_ = std::min(step_, site.chunk);
    scratch_ = site.codec.allocate(bytes_of(dtype_, step_));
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
      site_.codec.gather(view_, bytes_of(dtype_, piece.first), bytes_of(dtype_, piece.count),
                         scratch_.get(), site_.launch());
    }
    return at(piece);
  }

  /// Calls `kernel(to, launch)` to fill the piece.
  template <class Kernel>
  void write(Piece piece, Kernel kernel) const {
    kernel(at(piece), site_.launch(scratch_ ? 0 : view_.run));
    if (scratch_) {
      site_.codec.scatter(scratch_.get(), view_, bytes_of(dtype_, piece.first),
                          bytes_of(dtype_, piece.count), site_.launch());
    }
  }

 private:
  const Site& site_;
  Strided view_;
  DType dtype_;
  std::size_t count_;
  std::size_t step_;
  std::shared_ptr<std::byte> scratch_;
};

/// An array in the site's memory that kernels add to.
template <class T>
class Tally {
 public:
  Tally(const Site& site, std::size_t count)
      : site_(site), memory_(site.codec.allocate(count * sizeof(T))) {
    site.codec.zero(memory_.get(), count * sizeof(T), site.launch());
  }

  T* get() const { return reinterpret_cast<T*>(memory_.get()); }

  /// Waits for the kernels.
  T front() const {
    T value{};
    site_.codec.copy(memory_.get(), reinterpret_cast<std::byte*>(&value), sizeof(T),
                     site_.launch());
    site_.codec.synchronize(site_.stream);
    return value;
  }

 private:
  const Site& site_;
  std::shared_ptr<std::byte> memory_;
};

/// `codes` for the piece, which is at `data`.
Codes piece_of(Codes codes, Piece piece, std::byte* data) {
  codes.data = data;
  codes.phase += piece.first;
  return codes;
}

void observe(const Site& site, const Pieces& values, const Codes& grouping, Reach* reach) {
  for_each_piece(values.count(), values.step(), [&](Piece piece) {
    site.codec.observe(values.dtype(), values.read(piece), piece_of(grouping, piece, nullptr),
                       reach, piece.count, site.launch());
  });
}

void write_codes(const Site& site, const Pieces& values, const Codes& codes, const Pieces& data) {
  for_each_piece(values.count(), std::min(values.step(), data.step()), [&](Piece piece) {
    data.write(piece, [&](std::byte* to, Launch launch) {
      site.codec.quantize(values.dtype(), values.read(piece), piece_of(codes, piece, to),
                          piece.count, launch);
    });
  });
}

/// The reach of a whole tensor, whose bits exceed infinity's if it holds a NaN.
Reach reach_of(const Site& site, const Pieces& values) {
  const Tally<Reach> reach(site, 1);
  observe(site, values, {.run = std::max<std::size_t>(values.count(), 1)}, reach.get());
  return reach.front();
}

/// Writes parameters that cover the values, or throws and says why none do.
void cover(const Site& site, const Pieces& values, const Layout& layout, const Codes& codes) {
  const Tally<Reach> reaches(site, codes.groups);
  observe(site, values, codes, reaches.get());
  site.codec.calibrate(reaches.get(), codes, site.launch());
  const Tally<std::uint32_t> faults(site, 1);
  site.codec.inspect(codes, faults.get(), site.launch());
  if (faults.front() == 0) return;

  const Reach reach = reach_of(site, values);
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

void check_values(const Site& site, const TensorView& values) {
  check_readable(values, "values");
  site.check_device(values, "values");
  if (!is_compressible(values.dtype())) {
    reject("values has dtype ", to_string(values.dtype()),
           ": expected float32, float16 or bfloat16");
  }
}

Layout check_pair(const Site& site, const TensorView& values, const QuantizedView& view,
                  const Name& name) {
  check_values(site, values);
  const Layout layout = layout_of(view, name);
  site.check_device(view, name);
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

QuantizedTensor quantize(const Site& site, const TensorView& values, const Scheme& scheme) {
  check_values(site, values);
  Layout layout = layout_of(values, scheme.axis, scheme.block, "the scheme");
  layout.dtype = scheme.codes;
  layout.scale = DType::float32;
  if (!scheme.symmetric && !is_fp8(scheme.codes)) layout.zero_point = DType::int32;
  check_layout(layout, "the scheme");

  const std::size_t scale = round_up(layout.data_bytes(), cache_line);
  const std::size_t zero_point = scale + round_up(layout.scale_bytes(), cache_line);
  auto storage = site.codec.allocate(zero_point + layout.zero_point_bytes());
  std::byte* base = storage.get();
  const QuantizedView output = view_of(layout, base, base + scale, base + zero_point, site.device);
  const Codes codes = codes_of(layout, output);

  const Pieces from(site, values);
  cover(site, from, layout, codes);
  const Pieces data(site, output.data);
  write_codes(site, from, codes, data);
  site.codec.synchronize(site.stream);
  return {output, std::move(storage)};
}

void calibrate(const Site& site, const TensorView& values, const QuantizedView& output) {
  const Layout layout = check_pair(site, values, output, "output");
  check_writable(output, "output");
  if (overlap(output.scale, values) || overlap(output.zero_point, values)) {
    reject("values shares memory with the parameters of output");
  }

  // The parameters go to scratch first, so that an error leaves the caller's as they were.
  const auto scratch = site.codec.allocate(layout.scale_bytes() + layout.zero_point_bytes());
  const Codes trial =
      codes_of(layout, nullptr, scratch.get(), scratch.get() + layout.scale_bytes());
  const Pieces from(site, values);
  cover(site, from, layout, trial);

  const auto publish = [&](const std::byte* parameters, const TensorView& to) {
    if (to.count() == 0) return;
    site.codec.copy(parameters, static_cast<std::byte*>(to.data()), to.bytes(), site.launch());
  };
  publish(trial.scale, output.scale);
  publish(trial.zero_point, output.zero_point);
  site.codec.synchronize(site.stream);
}

void quantize_into(const Site& site, const TensorView& values, const QuantizedView& output) {
  const Layout layout = check_pair(site, values, output, "output");
  check_writable(output.data, "output.data");
  if (overlap(output.data, values) || overlap(output.data, output.scale) ||
      overlap(output.data, output.zero_point)) {
    reject("output.data shares memory with values or with its own parameters");
  }
  const Codes codes = codes_of(layout, output);
  site.check_parameters(codes, "output");

  const Pieces from(site, values);
  if (!is_fp8(layout.dtype)) {
    const Reach reach = reach_of(site, from);
    if (std::max(reach.below, reach.above) > infinity_bits) {
      reject("values holds a NaN, which ", to_string(layout.dtype), " codes cannot hold");
    }
  }
  const Pieces data(site, output.data);
  write_codes(site, from, codes, data);
  site.codec.synchronize(site.stream);
}

void dequantize(const Site& site, const QuantizedView& input, const TensorView& values) {
  const Layout layout = check_pair(site, values, input, "input");
  check_writable(values, "values");
  if (overlap(input, values)) reject("values shares memory with input");
  const Codes codes = codes_of(layout, input);
  site.check_parameters(codes, "input");

  const Pieces data(site, input.data);
  const Pieces output(site, values);
  for_each_piece(values.count(), std::min(data.step(), output.step()), [&](Piece piece) {
    const Codes term = piece_of(codes, piece, data.read(piece));
    output.write(piece, [&](std::byte* to, Launch launch) {
      site.codec.dequantize({&term, 1}, 1, values.dtype(), to, piece.count, launch);
    });
  });
  site.codec.synchronize(site.stream);
}

}  // namespace detail

QuantizedTensor quantize(const TensorView& values, const Scheme& scheme) {
  return detail::in_call("quantize",
                         [&] { return detail::quantize(detail::host_site(), values, scheme); });
}

void calibrate(const TensorView& values, const QuantizedView& output) {
  detail::in_call("calibrate", [&] { detail::calibrate(detail::host_site(), values, output); });
}

void quantize_into(const TensorView& values, const QuantizedView& output) {
  detail::in_call("quantize_into",
                  [&] { detail::quantize_into(detail::host_site(), values, output); });
}

void dequantize(const QuantizedView& input, const TensorView& values) {
  detail::in_call("dequantize", [&] { detail::dequantize(detail::host_site(), input, values); });
}

}  // namespace qccl
