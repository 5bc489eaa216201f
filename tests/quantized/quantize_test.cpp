#include "quantized/quantize.hpp"

#include <cmath>
#include <functional>

#include "oracle.hpp"
#include "pack/pack.hpp"
#include "qccl/pack.hpp"
#include "quantized/parameters.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"

using namespace oracle;
using qccl::Device;
using qccl::QuantizedView;
using qccl::TensorView;

namespace {

Quantized copy_of(const QuantizedView& view, const Grouping& grouping) {
  return {grouping, oracle::copy_of(view.data), oracle::copy_of(view.scale),
          oracle::copy_of(view.zero_point), oracle::copy_of(view.tensor_scale)};
}

Quantized small_tensor() {
  return {{{2, 3}, 0},
          Array(DType::uint8, {2, 3}, {0, 1, 2, 3, 4, 5}),
          Array(DType::float32, {2}, {0.5, 2}),
          Array(DType::int64, {2}, {1, 5})};
}

}  // namespace

TEST_CASE("quantize chooses the smallest scales, and dequantize is within half a step") {
  Random random(7);
  for (const Grouping& grouping : groupings) {
    for (const DType codes : code_dtypes) {
      const bool symmetric = is_float(codes) || (lowest(codes) < 0 && random() % 2 == 0);
      Array values = random_values(value_dtypes[random() % 3], grouping.shape, 5, random);
      const qccl::QuantizedTensor result = qccl::quantize(
          values.view(),
          {codes, grouping.axis, grouping.block, symmetric, std::span(grouping.block_shape)});
      const Quantized tensor = copy_of(result, grouping);
      INFO(describe(tensor));
      REQUIRE(tensor.data.shape() == grouping.shape);
      REQUIRE(tensor.zero_point.dtype() == (symmetric ? DType::byte : DType::int32));

      Array back(DType::float32, grouping.shape);
      qccl::dequantize(result, back.view());
      std::vector<double> below(tensor.scale.count()), above(tensor.scale.count());
      const double relative = !is_float(codes)        ? 3e-7
                              : highest(codes) == 448 ? 0.0626
                              : highest(codes) == 6   ? 0.2501
                                                      : 0.1251;
      std::size_t wrong = 0;
      for (std::size_t i = 0; i < values.count(); ++i) {
        const double value = values.get(i);
        const std::size_t g = grouping.group_of(i);
        below[g] = std::max(below[g], -value);
        above[g] = std::max(above[g], value);
        const double bound = tensor.scale_at(i) / 2 + std::abs(value) * relative;
        if (!(std::abs(back.get(i) - value) <= bound)) ++wrong;
      }
      CHECK(wrong == 0);
      if (is_float(codes) && !grouping.block_shape.empty()) {
        for (std::size_t g = 0; g < below.size(); ++g) {
          const auto ideal = static_cast<float>(std::max(below[g], above[g]) / highest(codes));
          const double rounded = round_to(values.dtype(), ideal);
          if (rounded >= 0x1p-14) REQUIRE(tensor.scale.get(g) == rounded);
        }
        continue;
      }
      for (std::size_t g = 0; g < below.size(); ++g) {
        const double ideal = symmetric ? std::max(below[g], above[g]) / highest(codes)
                                       : (below[g] + above[g]) / (highest(codes) - lowest(codes));
        if (ideal == 0) REQUIRE(tensor.scale.get(g) == 1);
        if (ideal != 0) REQUIRE(std::abs(tensor.scale.get(g) / ideal - 1) < 2e-7);
      }
    }
  }
}

TEST_CASE("strided views give the results of contiguous ones, in bounded scratch") {
  constexpr std::int64_t rows = 523, columns = 517;
  Random random(8);
  const Grouping grouping = GENERATE(Grouping{{rows, columns}, 0}, Grouping{{rows, columns}, 1},
                                     Grouping{{rows, columns}, {}, 100});
  Array memory = random_values(DType::float32, {columns, rows}, 3, random);
  const TensorView transposed(static_cast<void*>(memory.data()), DType::float32, grouping.shape,
                              {1, rows});
  Array values = oracle::copy_of(transposed);
  Quantized expected = copy_of(
      qccl::quantize(values.view(), {.axis = grouping.axis, .block = grouping.block}), grouping);
  qccl::dequantize(expected.view(), values.view());

  Quantized actual = expected;
  actual.scale = Array(DType::float32, grouping.scale_shape());
  actual.zero_point = Array(DType::int32, grouping.scale_shape());
  std::vector<std::int8_t> spaced(2 * rows * columns, 99);
  QuantizedView view = actual.view();
  view.data = {&spaced.back(), grouping.shape, {-2 * columns, -2}};

  take_allocated_bytes();
  qccl::calibrate(transposed, view);
  qccl::quantize_into(transposed, view);
  qccl::dequantize(view, transposed);
  CHECK(take_allocated_bytes() < transposed.bytes() / 2);
  check_same(actual.scale, expected.scale);
  check_same(actual.zero_point, expected.zero_point);
  check_same(oracle::copy_of(view.data), expected.data);
  check_same(oracle::copy_of(transposed), values);
  const Array between = oracle::copy_of({spaced.data(), {rows * columns}, {2}});
  CHECK(between == Array(DType::int8, {rows * columns}, std::vector<double>(rows * columns, 99)));
}

TEST_CASE("one pass in stretches gives what calibrating and then quantizing give") {
  Random random(10);
  qccl::Scheme scheme =
      GENERATE(as<qccl::Scheme>{}, qccl::mxfp8, qccl::mxfp4, qccl::nvfp4,
               qccl::Scheme{.codes = DType::float8_e4m3fn}, qccl::Scheme{.codes = DType::int4});
  const qccl::detail::DeviceStream in_short_stretches{.codec = *qccl::detail::cpu_codec(),
                                                      .chunk = 64};
  for (const Grouping& grouping : groupings) {
    scheme.axis = grouping.axis;
    scheme.block = grouping.block;
    scheme.block_shape = std::span(grouping.block_shape);
    Array values = random_values(DType::float32, grouping.shape, 3, random);
    const Quantized actual =
        copy_of(qccl::detail::quantize(in_short_stretches, values.view(), scheme), grouping);
    INFO(describe(actual));
    Quantized expected = actual;
    for (Array* part : {&expected.scale, &expected.zero_point, &expected.tensor_scale}) {
      *part = Array(part->dtype(), part->shape());
    }
    qccl::calibrate(values.view(), expected.view());
    for (std::size_t i = 0; i < values.count(); ++i) {
      expected.data.set(i, expected.code_for(static_cast<float>(values.get(i)), i));
    }
    CHECK(qccl::pack(Quantized(actual).view()) == qccl::pack(expected.view()));
  }
}

TEST_CASE("blocks that interleave scales with codes, as GGUF's do, are read and written in place") {
  constexpr std::int64_t blocks = 70;
  Random random(11);
  const DType codes = GENERATE(DType::int8, DType::float4_e2m1fn);
  const auto bytes = static_cast<std::int64_t>(2 + bytes_of(codes, 32));
  std::vector<std::byte> file(static_cast<std::size_t>(blocks * bytes));
  const QuantizedView view{
      .data = {&file[2], codes, {blocks, 32}, {bytes * 8 / static_cast<int>(bits_of(codes)), 1}},
      .scale = {file.data(), DType::float16, {blocks}, {bytes / 2}},
      .axis = 0};
  Array values = random_values(DType::float32, {blocks, 32}, 3, random);
  qccl::quantize_dynamic(values.view(), view);

  Quantized apart = copy_of(
      qccl::quantize(values.view(),
                     {.codes = codes, .axis = 0, .symmetric = true, .scales = DType::float16}),
      {{blocks, 32}, 0});
  for (std::int64_t i = 0; i < blocks; ++i) {
    CHECK(std::equal(&file[i * bytes], &file[i * bytes + 2], apart.scale.data() + 2 * i));
    CHECK(std::equal(&file[i * bytes + 2], file.data() + (i + 1) * bytes,
                     apart.data.data() + i * (bytes - 2)));
  }
  CHECK(qccl::pack(view) == qccl::pack(apart.view()));
  qccl::dequantize(view, values.view());
  for (std::size_t i = 0; i < values.count(); ++i) REQUIRE(values.get(i) == apart.value(i));
}

TEST_CASE("a malformed view is refused with its cause") {
  Quantized tensor = small_tensor();
  std::vector<float> values(6);
  std::vector<std::int32_t> integers(4);
  const std::vector<float> ones(4, 1);
  const auto refuses = [&](const char* why, const std::function<void(QuantizedView&)>& spoil) {
    QuantizedView view = tensor.view();
    spoil(view);
    CHECK_THROWS_WITH(qccl::dequantize(view, values), ContainsSubstring(why));
  };
  const auto retype = [](TensorView& part, DType dtype) {
    part = {part.data(), dtype, part.shape()};
  };
  refuses("dequantize: input.data has a negative size",
          [&](auto& v) { v.data = {ones.data(), {-1}}; });
  refuses("codes of dtype int16", [&](auto& v) { retype(v.data, DType::int16); });
  refuses("scales of dtype int32", [&](auto& v) { retype(v.scale, DType::int32); });
  refuses("zero points of dtype int16", [&](auto& v) { retype(v.zero_point, DType::int16); });
  refuses("float8_e5m2 codes do not take", [&](auto& v) { retype(v.data, DType::float8_e5m2); });
  refuses("4-bit codes", [](auto& v) { v.data = {v.data.data(), DType::uint4, {2, 3}, {1, 2}}; });
  refuses("axis -3 but 2 dimensions", [](auto& v) { v.axis = -3; });
  refuses("axis 2 but 2 dimensions", [](auto& v) { v.axis = 2; });
  refuses("both an axis and a block", [](auto& v) { v.block = 3; });
  refuses("a block of -3", [](auto& v) { v.block = -3; });
  refuses("scale has 2 values: expected 3", [](auto& v) { v.axis = -1; });
  refuses("scale has 2 values: expected 1", [](auto& v) { v.axis.reset(); });
  refuses("zero_point has 4 values", [&](auto& v) { v.zero_point = integers; });
  refuses("zero_point has 0 values", [&](auto& v) { v.zero_point = std::span(integers).first(0); });
  refuses("a block shape, and an axis", [](auto& v) { v.block_shape = {3}; });
  refuses("block sizes for 3 axes but 2", [](auto& v) { v.block_shape = {1, 1, 3}; });
  refuses("blocks of [1, 0]: expected", [](auto& v) { v.block_shape = {1, 0}; });
  refuses("scale has the shape [3, 2]: expected [2, 3]", [&](auto& v) {
    v = {.data = v.data, .scale = {values.data(), {3, 2}}, .block_shape = {1}};
  });
  refuses("scale has the shape [1, 2]: expected [2, 1]", [&](auto& v) {
    v = {.data = v.data, .scale = {ones.data(), {1, 2}}, .block_shape = {3}};
  });
  refuses("divide more than 4 axes", [&](auto& v) {
    v = {.data = {v.data.data(), DType::uint8, {3, 3, 3, 3, 3}},
         .scale = v.scale,
         .block_shape = {2, 2, 2, 2, 2}};
  });
  refuses("tensor_scale is float32[4]: expected one", [&](auto& v) { v.tensor_scale = ones; });
  refuses("a zero point but no scale", [](auto& v) { v.scale = {}; });
  refuses("input has no scale", [](auto& v) { v = {.data = v.data}; });
  refuses("same device", [&](auto& v) { v.scale = {ones.data(), {2}, {}, Device::cuda}; });
  refuses("values shares memory", [&](auto& v) { v.scale = std::span(values).first(2); });
}

TEST_CASE("values that do not fit the view are refused") {
  Quantized tensor = small_tensor();
  std::vector<float> floats(6);
  const auto refuses = [&](const TensorView& values, const char* why) {
    CHECK_THROWS_WITH(qccl::dequantize(tensor.view(), values), ContainsSubstring(why));
  };
  refuses({floats.data(), {3, 2}}, "values is float32[3, 2] and input is uint8[2, 3]");
  refuses({floats.data(), {5}}, "expected the same shape");
  refuses({floats.data(), {2, 3}, {1, 1}}, "values overlaps itself");
  refuses(std::as_const(floats), "const");
  refuses({floats.data(), {6}, {}, Device::cuda}, "values is in CUDA memory");
  refuses(Array(DType::float64, {6}).view(), "values has dtype float64");

  QuantizedView in_place = tensor.view();
  in_place.data = {static_cast<void*>(floats.data()), DType::uint8, {2, 3}};
  CHECK_THROWS_WITH(qccl::quantize_into(floats, in_place), ContainsSubstring("shares memory"));
  CHECK_THROWS_WITH(qccl::quantize(floats, {.codes = DType::int16}), ContainsSubstring("int16"));
}

TEST_CASE("a parameter must be finite in fp32, and an integer zero point must be a code") {
  Quantized tensor = small_tensor();
  std::vector<float> values(6);
  const auto error = [&]() -> std::string {
    std::uint32_t faults = 0;
    using namespace qccl::detail;
    const HeldCodes held(on_host(), layout_of(tensor.view(), "input"), tensor.view());
    cpu_codec()->inspect(held.codes, &faults, {});
    try {
      qccl::dequantize(tensor.view(), values);
    } catch (const qccl::ArgumentError& refusal) {
      CHECK(faults == 1);
      return refusal.what();
    }
    CHECK(faults == 0);
    return "";
  };
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const auto& [scale, text] : std::vector<std::pair<double, std::string>>{
             {-INFINITY, "-inf"}, {INFINITY, "inf"}, {NAN, "nan"}}) {
      tensor.scale = Array(dtype, {2}, {1, scale});
      CHECK_THAT(error(), ContainsSubstring("input.scale[1] is " + text + ":"));
    }
    tensor.scale = Array(dtype, {2}, {0, -1.5});
    CHECK(error().empty());
  }
  for (const double edge : {0x1p103 - 0x1p128, 0x1p128 - 0x1p103}) {
    tensor.scale = Array(DType::float64, {2}, {edge, 1});
    CHECK_THAT(error(), ContainsSubstring("scale[0]"));
    tensor.scale.set(0, std::nextafter(edge, 1));
    CHECK(error().empty());
  }
  for (const auto& [dtype, zero_point] : std::vector<std::pair<DType, std::int64_t>>{
           {DType::int8, -1}, {DType::int32, 256}, {DType::int64, std::int64_t{1} << 32}}) {
    tensor.zero_point = Array(dtype, {2}, {0, static_cast<double>(zero_point)});
    CHECK_THAT(error(), ContainsSubstring("zero_point[1] is " + std::to_string(zero_point) +
                                          ": expected 0 to 255"));
  }
  tensor.zero_point = Array(DType::float16, {2}, {-300.5, NAN});
  CHECK_THAT(error(), ContainsSubstring("zero_point[1] is nan: expected a finite number"));
  tensor.zero_point = Array(DType::uint8, {2}, {0, 255});
  CHECK(error().empty());
  tensor.tensor_scale = Array(DType::float32, {}, {INFINITY});
  CHECK_THAT(error(), ContainsSubstring("tensor_scale[0] is inf"));
}

TEST_CASE("values that cannot be quantized are refused, and outputs stay as they were") {
  Quantized tensor = small_tensor();
  std::vector<float> values{1, 2, 3, 4, 5, -NAN};
  CHECK_THROWS_WITH(qccl::quantize(values), ContainsSubstring("quantize: values holds a NaN"));
  CHECK_THROWS_WITH(qccl::calibrate(values, tensor.view()), ContainsSubstring("a NaN"));
  CHECK_THROWS_WITH(qccl::quantize_into(values, tensor.view()),
                    ContainsSubstring("a NaN, which uint8 codes cannot hold"));
  values.back() = INFINITY;
  CHECK_THROWS_WITH(qccl::calibrate(values, tensor.view()), ContainsSubstring("an Inf"));
  values.back() = -1e30F;
  CHECK_THROWS_WITH(qccl::quantize(values, {.codes = DType::uint4, .symmetric = true}),
                    ContainsSubstring("a negative number"));
  QuantizedView narrow = tensor.view();
  narrow.scale = {narrow.scale.data(), DType::float16, {2}};
  CHECK_THROWS_WITH(qccl::calibrate(values, narrow), ContainsSubstring("too large for float16"));
  CHECK_THROWS_WITH(qccl::quantize(values, {.scales = DType::float8_e8m0fnu}),
                    ContainsSubstring("only for float codes"));
  CHECK_THROWS_WITH(qccl::quantize(values, {.tensor_scale = true}),
                    ContainsSubstring("only with float8_e4m3fn scales"));
  CHECK(qccl::pack(tensor.view()) == qccl::pack(small_tensor().view()));

  values.back() = -INFINITY;
  qccl::quantize_into(values, tensor.view());
  CHECK(tensor.data == Array(DType::uint8, {2, 3}, {3, 5, 7, 7, 7, 0}));
}

TEST_CASE("on another device, parameters and tables are copied to the host to be checked") {
  // Host memory that is labelled as a GPU's takes the paths that a GPU's would.
  const qccl::detail::DeviceStream on{*qccl::detail::cpu_codec(), Device::cuda};
  std::vector<float> values{-1, 0, 254, 3}, back(4);
  const qccl::QuantizedTensor tensor =
      qccl::detail::quantize(on, {values.data(), {4}, {}, Device::cuda}, {});
  std::vector<std::byte> buffer(qccl::packed_bytes(tensor));
  qccl::detail::pack(on, {&tensor.view(), 1}, buffer);
  const QuantizedView view = qccl::detail::unpack(on, buffer).at(0);
  qccl::detail::dequantize(on, view, {back.data(), {4}, {}, Device::cuda});
  CHECK(back == values);
  CHECK_THROWS_WITH(qccl::dequantize(view, back), ContainsSubstring("input is in CUDA memory"));
  CHECK_THROWS_WITH(qccl::detail::dequantize(on, view, back), ContainsSubstring("host memory"));
}
