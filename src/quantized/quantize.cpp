#include "quantized/quantize.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "codec/codes/ranges.hpp"
#include "format/constants.hpp"
#include "quantized/calibration.hpp"
#include "quantized/walk.hpp"
#include "support/text.hpp"

namespace qccl {
namespace detail {
namespace {

/// A value in the device's memory that kernels add to.
template <class T>
class Tally {
 public:
  explicit Tally(const DeviceStream& on) : on_(on), memory_(on.codec.borrow(sizeof(T), on.stream)) {
    on.codec.zero(memory_.get(), sizeof(T), on.launch());
  }

  T* get() const { return reinterpret_cast<T*>(memory_.get()); }

  /// Waits for the kernels.
  T read() const {
    T value{};
    on_.codec.copy(memory_.get(), reinterpret_cast<std::byte*>(&value), sizeof(T), on_.launch());
    on_.codec.synchronize(on_.stream);
    return value;
  }

 private:
  const DeviceStream& on_;
  std::shared_ptr<std::byte> memory_;
};

Layout dense_layout(const TensorView& values) {
  return layout_of(values, std::nullopt, 0, {}, "values");
}

/// The reach of a whole tensor, whose bits exceed infinity's if it holds a NaN.
Tally<Reach> reach_of(const DeviceStream& on, const TensorView& values) {
  Tally<Reach> reach(on);
  const Walk walk(on, values, {}, dense_layout(values));
  walk.observe(walk.all(), {}, reach.get());
  return reach;
}

[[noreturn]] void reject_uncovered(const DeviceStream& on, const TensorView& values,
                                   const Layout& layout) {
  const Reach reach = reach_of(on, values).read();
  const std::uint32_t furthest = std::max(reach.below, reach.above);
  if (furthest >= infinity_bits) {
    reject("values holds ", furthest == infinity_bits ? "an Inf" : "a NaN",
           ", which no scale covers");
  }
  if (reach.below != 0 && !layout.zero_point && code_range(layout.dtype).lowest == 0) {
    reject("values holds a negative number, which ", to_string(layout.dtype),
           " codes cannot cover without zero points");
  }
  reject("values needs a scale that is too large for ",
         to_string(layout.scale.value_or(DType::float32)),
         layout.tensor_scale ? ", with the given tensor scale" : "");
}

/// Gives `output` parameters that cover the values, or throws and says why none do. If it has data,
/// writes the codes of each stretch too, while its values are in cache.
void cover(const DeviceStream& on, const TensorView& values, const Layout& layout,
           const QuantizedView& output, float given_tensor_scale = 0) {
  const Walk walk(on, values, output.data, layout);
  const Calibration calibration(on, layout, walk.grouping(),
                                walk.stretch() / walk.grouping().band_elements());
  const auto memory = on.codec.borrow(calibration.bytes(), on.stream);
  const Tally<std::uint32_t> faults(on);
  if (given_tensor_scale != 0) {
    calibration.give_tensor_scale(given_tensor_scale, memory.get());
  } else if (layout.tensor_scale) {
    const Tally<Reach> reach = reach_of(on, values);
    calibration.choose_tensor_scale(reach.get(), 1, memory.get(), faults.get());
  }
  for (std::size_t i = 0; i < calibration.stretches(); ++i) {
    const auto [first, count, first_group, codes, reach] = calibration.open(i, memory.get());
    walk.observe({first, count}, codes, reach);
    on.codec.calibrate(values.dtype(), reach, codes, faults.get(), on.launch());
    write_parameters(on.codec, codes, output, first_group, on.launch());
    if (output.data.count() > 0)
      walk.quantize({first, count}, codes, i + 1 < calibration.stretches());
  }
  if (faults.read() != 0) reject_uncovered(on, values, layout);
}

/// A new contiguous tensor. Its data is empty unless `with_data`.
QuantizedTensor allocate(const DeviceStream& on, const Layout& layout, bool with_data) {
  std::size_t end = with_data ? layout.data_bytes() : 0;
  PerParameter<std::size_t> offsets = layout.bytes_of_parameters(layout.groups());
  for (std::size_t& offset : offsets) {
    const std::size_t bytes = std::exchange(offset, round_up(end, cache_line));
    end = offset + bytes;
  }
  auto storage = on.codec.allocate(end);
  std::byte* const base = storage.get();
  QuantizedView view =
      view_of(layout, base, {base + offsets[0], base + offsets[1], base + offsets[2]}, on.device);
  if (!with_data) view.data = {};
  return {view, std::move(storage)};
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
    reject("values is ", to_string(dense_layout(values)), " and ", name, " is ", to_string(layout),
           ": expected the same shape, or one of them flat");
  }
  return layout;
}

/// For an output whose parameters are to be chosen.
Layout check_output(const DeviceStream& on, const TensorView& values, const QuantizedView& output) {
  const Layout layout = check_pair(on, values, output, "output");
  check_recipe(layout, "output");
  check_writable(output, "output");
  if (overlap_parameters(output, values))
    reject("values shares memory with the parameters of output");
  return layout;
}

}  // namespace

QuantizedTensor quantize(const DeviceStream& on, const TensorView& values, const Scheme& scheme) {
  check_values(on, values);
  Layout layout = layout_of(values, scheme.axis, scheme.block, scheme.block_shape, "the scheme");
  layout.dtype = scheme.codes;
  layout.scale = scheme.scales;
  layout.tensor_scale = scheme.tensor_scale;
  if (!scheme.symmetric && !is_float_code(scheme.codes)) layout.zero_point = DType::int32;
  check_layout(layout, "the scheme");
  check_recipe(layout, "the scheme");
  const float given = scheme.given_tensor_scale;
  if (given != 0 && !layout.tensor_scale)
    reject("a tensor scale is given, but the scheme has none");
  if (given != 0 && !(given >= least_tensor_scale && std::isfinite(given))) {
    reject("the given tensor scale is ", given, ": expected a finite number of at least 2^-120");
  }

  QuantizedTensor output = allocate(on, layout, /*with_data=*/true);
  cover(on, values, layout, output, given);
  return output;
}

void quantize_dynamic(const DeviceStream& on, const TensorView& values,
                      const QuantizedView& output) {
  const Layout layout = check_output(on, values, output);
  if (overlap(output.data, values)) reject("values shares memory with output.data");
  cover(on, values, layout, output);
}

void calibrate(const DeviceStream& on, const TensorView& values, const QuantizedView& output) {
  const Layout layout = check_output(on, values, output);
  // The parameters go to scratch first, so that an error leaves the caller's as they were.
  const QuantizedTensor trial = allocate(on, layout, /*with_data=*/false);
  cover(on, values, layout, trial);
  write_parameters(on.codec, HeldCodes(on, layout, trial).codes, output, 0, on.launch());
  on.codec.synchronize(on.stream);
}

void quantize_into(const DeviceStream& on, const TensorView& values, const QuantizedView& output) {
  const Layout layout = check_pair(on, values, output, "output");
  check_writable(output.data, "output.data");
  if (overlap(output.data, values) || overlap_parameters(output, output.data)) {
    reject("output.data shares memory with values or with its own parameters");
  }
  HeldCodes held(on, layout, output);
  check_parameters(on, held.codes, "output");

  if (!is_fp8(layout.dtype)) {
    const Reach reach = reach_of(on, values).read();
    if (std::max(reach.below, reach.above) > infinity_bits) {
      reject("values holds a NaN, which ", to_string(layout.dtype), " codes cannot hold");
    }
  }
  const Walk walk(on, values, output.data, layout);
  held.codes.grouping = walk.grouping();
  walk.quantize(walk.all(), held.codes);
  on.codec.synchronize(on.stream);
}

void dequantize(const DeviceStream& on, const QuantizedView& input, const TensorView& values) {
  const Layout layout = check_pair(on, values, input, "input");
  check_writable(values, "values");
  if (overlap(input, values)) reject("values shares memory with input");
  HeldCodes held(on, layout, input);
  check_parameters(on, held.codes, "input");

  const Walk walk(on, values, input.data, layout);
  held.codes.grouping = walk.grouping();
  walk.dequantize(walk.all(), held.codes);
  on.codec.synchronize(on.stream);
}

}  // namespace detail

QuantizedTensor quantize(const TensorView& values, const Scheme& scheme) {
  return detail::in_call("quantize",
                         [&] { return detail::quantize(detail::on_host(), values, scheme); });
}

void quantize_dynamic(const TensorView& values, const QuantizedView& output) {
  detail::in_call("quantize_dynamic",
                  [&] { detail::quantize_dynamic(detail::on_host(), values, output); });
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
