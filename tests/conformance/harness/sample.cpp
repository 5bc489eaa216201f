#include "harness/sample.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace qccl::conformance {
namespace {

std::size_t product(std::span<const std::int64_t> sizes) {
  return static_cast<std::size_t>(
      std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies()));
}

std::optional<std::size_t> axis_of(const Spec& spec) {
  if (!spec.axis) return {};
  return static_cast<std::size_t>(*spec.axis + (*spec.axis < 0 ? std::ssize(spec.shape) : 0));
}

std::size_t blocks_along(const Spec& spec, std::size_t d) {
  return (spec.shape[d] + spec.block_shape[d] - 1) / spec.block_shape[d];
}

Values download(Context& ctx, const TensorView& view) {
  EXPECT(view.contiguous() && (view.count() == 0 || view.device() == ctx.memory().device()));
  Bytes bytes(view.bytes());
  ctx.memory().download(static_cast<const std::byte*>(view.data()), bytes);
  return decode(view.dtype(), bytes, view.count());
}

}  // namespace

std::size_t Spec::count() const { return product(shape); }

std::size_t Spec::groups() const {
  if (axis) return static_cast<std::size_t>(shape[*axis_of(*this)]);
  std::size_t all = block == 0 ? 1 : (count() + block - 1) / block;
  for (std::size_t d = 0; d < block_shape.size(); ++d) all *= blocks_along(*this, d);
  return all;
}

std::size_t Spec::group_of(std::size_t element) const {
  if (axis) return element / product(std::span(shape).subspan(*axis_of(*this) + 1)) % groups();
  std::size_t group = block == 0 ? 0 : element / block;
  for (std::size_t d = 0; d < block_shape.size(); ++d) {
    const std::size_t index = element / product(std::span(shape).subspan(d + 1)) % shape[d];
    group = group * blocks_along(*this, d) + index / block_shape[d];
  }
  return group;
}

std::size_t Spec::bytes() const {
  return bytes_of(codes, count()) + (scale ? bytes_of(*scale, groups()) : 0) +
         (zero_point ? bytes_of(*zero_point, groups()) : 0) + (tensor_scale ? sizeof(float) : 0);
}

std::string Spec::describe() const {
  std::string text = concat(to_string(codes), " (");
  for (const std::int64_t size : shape) text += concat(size, ",");
  for (const std::int64_t size : block_shape) text += concat(" /", size);
  return concat(text, tensor_scale ? " scaled" : "", "), axis ",
                axis ? concat(*axis_of(*this)) : "none", ", block ", block, ", scale ",
                scale ? to_string(*scale) : "none", ", zero point ",
                zero_point ? to_string(*zero_point) : "none");
}

Values Sample::dequantized() const {
  Values values = codes;
  for (std::size_t i = 0; spec.scale && i < values.size(); ++i) {
    const std::size_t group = spec.group_of(i);
    values[i] = (codes[i] - (spec.zero_point ? zero_points[group] : 0)) * scales[group];
    if (spec.tensor_scale) values[i] *= tensor_scale[0];
  }
  return values;
}

Sample sample_of(const Spec& spec, std::size_t seed) {
  const Limits limits = limits_of(spec.codes);
  Sample sample{spec};
  sample.codes = limits.floating() ? noise(spec.codes, spec.count(), seed)
                                   : integers(limits.lowest, limits.highest, spec.count(), seed);
  if (spec.scale) {
    // Small enough that the sum over all ranks fits fp16.
    Values scales = integers(1 << 30, 0x1p33, spec.groups(), seed + 1000);
    for (double& scale : scales) scale *= spec.codes == DType::int32 ? 0x1p-56 : 0x1p-36;
    sample.scales = rounded(*spec.scale, scales);
  }
  if (spec.tensor_scale) sample.tensor_scale = {0.75 + static_cast<double>(seed % 64) / 256};
  if (spec.zero_point) {
    const Limits held = limits_of(*spec.zero_point);
    sample.zero_points =
        integers(std::max(limits.lowest, held.lowest), std::min(limits.highest, held.highest),
                 spec.groups(), seed + 2000);
  }
  return sample;
}

Sample read(Context& ctx, const QuantizedView& view) {
  const auto dtype_if_any = [](const TensorView& part) {
    return part.dtype() == DType::byte ? std::nullopt : std::optional(part.dtype());
  };
  const Shape shape(view.data.shape().begin(), view.data.shape().end());
  const auto blocks = view.block_shape.sizes();
  return {{view.data.dtype(), shape, view.axis, view.block, dtype_if_any(view.scale),
           dtype_if_any(view.zero_point), Shape(blocks.begin(), blocks.end()),
           view.tensor_scale.count() != 0},
          download(ctx, view.data),
          download(ctx, view.scale),
          download(ctx, view.zero_point),
          download(ctx, view.tensor_scale)};
}

void expect_same(const Sample& actual, const Sample& expected) {
  const Note note(expected.spec.describe());
  EXPECT(actual.spec.describe() == expected.spec.describe(), "got ", actual.spec.describe());
  expect_values(actual.codes, expected.codes);
  expect_values(actual.scales, expected.scales);
  expect_values(actual.zero_points, expected.zero_points);
  expect_values(actual.tensor_scale, expected.tensor_scale);
}

Expected dequantized_sum(const std::vector<Sample>& samples, Op op, DType dtype) {
  const auto ranks = static_cast<double>(samples.size());
  const double divisor = op == Op::avg ? ranks : 1;
  Expected expected(samples[0].codes.size());
  for (const Sample& sample : samples) {
    const Values values = sample.dequantized();
    for (std::size_t i = 0; i < values.size(); ++i) {
      expected[i].value += values[i] / divisor;
      // The difference, the scales, the product, each addition and the division round to fp32.
      expected[i].slack += std::fabs(values[i]) / divisor * (ranks + 4) * 0x1p-24;
    }
  }
  const Limits limits = limits_of(dtype);
  for (auto& [value, slack] : expected) {
    slack += (std::fabs(value) + slack) * limits.roundoff + limits.tiniest / 2;
  }
  return expected;
}

void expect_requantized(const Sample& actual, Expected sum) {
  const Spec& spec = actual.spec;
  const Limits limits = limits_of(spec.codes);
  for (const double scale : actual.scales) EXPECT(scale > 0 && std::isfinite(scale), scale);
  for (const double zero : actual.zero_points)
    EXPECT(zero >= limits.lowest && zero <= limits.highest);
  Values largest(spec.groups());
  for (std::size_t i = 0; i < sum.size(); ++i) {
    double& most = largest[spec.group_of(i)];
    most = std::max(most, std::fabs(sum[i].value));
  }
  // An MX scale may leave a block's largest value a quarter above the largest code.
  const double bound = spec.scale == DType::float8_e8m0fnu ? 0.25
                       : limits.floating()                 ? 1.05 * limits.roundoff
                                           : 1.2 / (limits.highest - limits.lowest - 1) + 0x1p-21;
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i].slack += bound * largest[spec.group_of(i)];
  expect_values(actual.dequantized(), sum);
}

Held::Held(Context& ctx, const Spec& layout, const Shape& strides)
    : spec(layout),
      codes(Tensor::shaped(ctx, spec.codes, spec.shape, strides)),
      scales(ctx, spec.scale.value_or(DType::byte), spec.scale ? spec.groups() : 0,
             strides.empty() ? Layout::dense : Layout::strided),
      zero_points(ctx, spec.zero_point.value_or(DType::byte), spec.zero_point ? spec.groups() : 0,
                  strides.empty() ? Layout::dense : Layout::reversed),
      tensor_scale(ctx, spec.tensor_scale ? DType::float32 : DType::byte,
                   spec.tensor_scale ? 1 : 0) {}

Held::Held(Context& ctx, const Sample& sample, const Shape& strides)
    : Held(ctx, sample.spec, strides) {
  write(sample);
}

void Held::write(const Sample& sample) const {
  codes.write(sample.codes);
  scales.write(sample.scales);
  zero_points.write(sample.zero_points);
  tensor_scale.write(sample.tensor_scale);
}

QuantizedView Held::view() const {
  return {codes.view(),
          spec.scale ? scales.view() : TensorView(),
          spec.zero_point ? zero_points.view() : TensorView(),
          spec.axis,
          spec.block,
          std::span(spec.block_shape),
          spec.tensor_scale ? tensor_scale.view() : TensorView()};
}

Sample Held::read() const {
  return {spec, codes.values(), scales.values(), zero_points.values(), tensor_scale.values()};
}

Bytes Held::bytes() const {
  Bytes all = codes.bytes();
  for (const Bytes& more : {scales.bytes(), zero_points.bytes(), tensor_scale.bytes()}) {
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

std::vector<QuantizedView> views_of(const std::vector<Held>& tensors) {
  std::vector<QuantizedView> views(tensors.size());
  std::ranges::transform(tensors, views.begin(), &Held::view);
  return views;
}

}  // namespace qccl::conformance
