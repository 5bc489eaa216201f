#include "oracle.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <sstream>

#include "bench/common/soft_float.hpp"
#include "support/catch.hpp"

namespace oracle {
namespace {

using qccl::common::SoftFloat;

bool is_signed(DType dtype) { return to_string(dtype).starts_with("int"); }
int width(DType dtype) { return static_cast<int>(bits_of(dtype)); }

double decode(DType dtype, std::uint64_t bits) {
  if (is_float(dtype)) return SoftFloat::of(dtype).from_bits(bits);
  const int spare = 64 - width(dtype);
  return is_signed(dtype) ? static_cast<double>(static_cast<std::int64_t>(bits << spare) >> spare)
                          : static_cast<double>(bits);
}

std::uint64_t encode(DType dtype, double value) {
  if (is_float(dtype)) return SoftFloat::of(dtype).to_bits(value);
  return static_cast<std::uint64_t>(static_cast<std::int64_t>(value));
}

std::int64_t product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

template <class T>
T pick(const std::vector<T>& options, Random& random) {
  return options[random() % options.size()];
}

}  // namespace

bool is_float(DType dtype) { return SoftFloat::find(dtype).has_value(); }

double highest(DType dtype) {
  if (is_float(dtype)) return SoftFloat::of(dtype).largest();
  return std::ldexp(1, width(dtype) - (is_signed(dtype) ? 1 : 0)) - 1;
}

double lowest(DType dtype) {
  if (is_float(dtype)) return -highest(dtype);
  return is_signed(dtype) ? -highest(dtype) - 1 : 0;
}

double round_to(DType dtype, double value) {
  if (!std::isfinite(value)) return value;
  const double rounded = decode(dtype, encode(dtype, value));
  return std::isfinite(rounded) ? rounded : std::copysign(INFINITY, value);
}

Array::Array(DType dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      count_(static_cast<std::size_t>(product(shape_))),
      memory_(1 + (count_ * bits_of(dtype) + 7) / 8) {}

Array::Array(DType dtype, const Shape& shape, const std::vector<double>& values)
    : Array(dtype, shape) {
  for (std::size_t i = 0; i < count_; ++i) set(i, values.at(i));
}

double Array::get(std::size_t index) const {
  const std::size_t bit = index * bits_of(dtype_);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &memory_[1 + bit / 8], (bits_of(dtype_) + 7) / 8);
  return decode(dtype_, width(dtype_) == 4 ? (bits >> bit % 8) % 16 : bits);
}

void Array::set(std::size_t index, double value) {
  const std::size_t bit = index * bits_of(dtype_);
  std::byte& first = memory_[1 + bit / 8];
  const std::uint64_t bits = encode(dtype_, value);
  if (width(dtype_) == 4) {
    first = (first & (std::byte{0xf0} >> bit % 8)) | (static_cast<std::byte>(bits % 16) << bit % 8);
  } else {
    std::memcpy(&first, &bits, bits_of(dtype_) / 8);
  }
}

Array copy_of(const qccl::TensorView& view) {
  Array copy(view.dtype(), Shape(view.shape().begin(), view.shape().end()));
  const auto* from = static_cast<const std::byte*>(view.data());
  if (view.contiguous()) {
    std::copy_n(from, view.bytes(), copy.data());
    return copy;
  }
  const std::int64_t size = width(view.dtype()) / 8;
  for (std::int64_t i = 0; i < product(copy.shape()); ++i) {
    std::int64_t offset = 0, rest = i;
    for (std::size_t d = view.shape().size(); d-- > 0; rest /= view.shape()[d]) {
      offset += rest % view.shape()[d] * view.strides()[d];
    }
    std::copy_n(from + offset * size, size, copy.data() + i * size);
  }
  return copy;
}

void check_same(const Array& actual, const Array& expected) {
  REQUIRE(actual.dtype() == expected.dtype());
  REQUIRE(actual.shape() == expected.shape());
  for (std::size_t i = 0; i < actual.count(); ++i) {
    const double a = actual.get(i), b = expected.get(i);
    if (a != b && !(std::isnan(a) && std::isnan(b)))
      FAIL("element " << i << " is " << a << ", not " << b);
  }
  // Also the bits of zeros, of NaNs and of an unused nibble.
  CHECK(actual == expected);
}

std::size_t Grouping::group_of(std::size_t element) const {
  auto rest = static_cast<std::int64_t>(element);
  if (!block_shape.empty()) {
    const Shape blocks = scale_shape();
    std::int64_t group = 0, stride = 1;
    for (std::size_t d = shape.size(); d-- > 0; rest /= shape[d], stride *= blocks[d]) {
      group += rest % shape[d] / block_shape[d] * stride;
    }
    return group;
  }
  if (!axis) return block != 0 ? rest / block : 0;
  const std::size_t kept = (*axis + shape.size()) % shape.size();
  for (std::size_t d = kept + 1; d < shape.size(); ++d) rest /= shape[d];
  return rest % shape[kept];
}

Shape Grouping::scale_shape() const {
  if (axis) return {shape[(*axis + shape.size()) % shape.size()]};
  if (block_shape.empty()) return {block != 0 ? (product(shape) + block - 1) / block : 1};
  Shape blocks = shape;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    blocks[d] = (shape[d] + block_shape[d] - 1) / block_shape[d];
  }
  return blocks;
}

const std::vector<Grouping> groupings{
    {{}},
    {{0}},
    {{1}},
    {{2501}},
    {{33'077}},
    {{3, 0}, 0},
    {{3, 0}, 1},
    {{0}, {}, 32},
    {{3, 1301}, 0},
    {{67, 33}, 0},
    {{3, 1301}, -1},
    {{700, 3}, 1},
    {{2000, 3, 3}, 1},
    {{1200}, {}, 96},
    {{9, 301}, 1},
    {{40, 5, 7}, 1},
    {{3, 70, 9}, 1},
    {{4, 3, 200}, -2},
    {{2077}, {}, 32},
    {{8, 256}, {}, 128},
    {{1999}, {}, 3},
    {{777}, {}, 1},
    {{50}, {}, INT32_MAX},
    {{9, 320}, {}, 0, {1, 32}},
    {{5, 1040}, {}, 0, {1, 16}},
    {{33, 80}, {}, 0, {1, 32}},
    {{7, 301}, {}, 0, {1, 16}},
    {{5, 1152}, {}, 0, {2, 128}},
    {{9, 300}, {}, 0, {4, 128}},
    {{11, 256}, {}, 0, {4, 1}},
    {{60, 50}, {}, 0, {99, 16}},
    {{3, 5, 200}, {}, 0, {1, 2, 64}},
    {{5, 3, 2, 7, 9}, {}, 0, {2, 2, 2, 3, 4}},
    {{0, 40}, {}, 0, {1, 32}},
};

qccl::QuantizedView Quantized::view() {
  return {data.view(),        scale.view(),   zero_point.view(),
          grouping.axis,      grouping.block, std::span<const std::int64_t>(grouping.block_shape),
          tensor_scale.view()};
}

float Quantized::whole_scale() const {
  return tensor_scale.count() == 0 ? 1 : static_cast<float>(tensor_scale.get(0));
}

float Quantized::scale_at(std::size_t element) const {
  return static_cast<float>(scale.get(grouping.group_of(element))) * whole_scale();
}

double Quantized::zero_point_at(std::size_t element) const {
  return zero_point.count() == 0 ? 0 : zero_point.get(grouping.group_of(element));
}

float Quantized::value(std::size_t element) const {
  const double code = data.get(element), zero = zero_point_at(element);
  const float steps = is_float(zero_point.dtype())
                          ? static_cast<float>(code) - static_cast<float>(zero)
                          : static_cast<float>(code - zero);
  return steps * scale_at(element);
}

float Quantized::steps_for(float value, std::size_t element) const {
  const bool divides =
      is_float(data.dtype()) && scale.dtype() == DType::float32 && !grouping.block_shape.empty();
  if (scale_at(element) == 0) return value * 0;
  if (divides) return value / scale_at(element);
  return value * (1 / whole_scale() / static_cast<float>(scale.get(grouping.group_of(element))));
}

double Quantized::code_for(float value, std::size_t element) const {
  const DType codes = data.dtype();
  const float steps = steps_for(value, element);
  const double scaled = steps;
  if (is_float(zero_point.dtype())) {
    const float shifted = steps + static_cast<float>(zero_point_at(element));
    return std::clamp<double>(std::nearbyint(shifted), lowest(codes), highest(codes));
  }
  if (is_float(codes)) return round_to(codes, std::clamp(scaled, lowest(codes), highest(codes)));
  return std::clamp(std::nearbyint(scaled) + zero_point_at(element), lowest(codes), highest(codes));
}

Quantized random_quantized(DType codes, const Grouping& grouping, Random& random) {
  Quantized tensor{grouping, Array(codes, grouping.shape)};
  for (std::size_t i = 0; i < tensor.data.count(); ++i) {
    tensor.data.set(i, decode(codes, random() >> (64 - width(codes))));
  }
  using enum DType;
  tensor.scale = Array(
      pick<DType>({float16, bfloat16, float32, float32, float64, float8_e8m0fnu, float8_e4m3fn},
                  random),
      grouping.scale_shape());
  for (std::size_t g = 0; g < tensor.scale.count(); ++g) {
    const bool any_sign = tensor.scale.dtype() != float8_e8m0fnu && random() % 4 == 0;
    const double sign = any_sign ? pick<double>({-1, -1, 0}, random) : 1;
    tensor.scale.set(g, sign * std::exp2(std::uniform_real_distribution(-3.0, 3.0)(random)));
  }
  if (random() % 4 == 0) tensor.tensor_scale = Array(float32, {}, {0.7});
  if (is_float(codes) || random() % 5 == 0) return tensor;

  const auto stored = pick<DType>({int8, uint8, int32, int64, float16, float32}, random);
  std::uniform_int_distribution zero_point(
      static_cast<std::int64_t>(std::max(lowest(codes), lowest(stored))),
      static_cast<std::int64_t>(std::min(highest(codes), highest(stored))));
  tensor.zero_point = Array(stored, grouping.scale_shape());
  for (std::size_t g = 0; g < tensor.scale.count(); ++g) {
    tensor.zero_point.set(g,
                          static_cast<double>(zero_point(random)) * (is_float(stored) ? 0.9 : 1));
  }
  return tensor;
}

Array random_values(DType dtype, const Shape& shape, double deviation, Random& random) {
  Array values(dtype, shape);
  std::normal_distribution normal(0.0, deviation);
  for (std::size_t i = 0; i < values.count(); ++i) values.set(i, normal(random));
  return values;
}

std::string describe(const Quantized& tensor) {
  std::ostringstream text;
  text << to_string(tensor.data.dtype()) << " of";
  for (const std::int64_t size : tensor.grouping.shape) text << ' ' << size;
  for (const std::int64_t size : tensor.grouping.block_shape) text << " /" << size;
  text << ", times " << tensor.whole_scale() << ", axis " << tensor.grouping.axis.value_or(99)
       << ", block " << tensor.grouping.block << ", " << to_string(tensor.scale.dtype()) << ", "
       << to_string(tensor.zero_point.dtype());
  return text.str();
}

}  // namespace oracle
