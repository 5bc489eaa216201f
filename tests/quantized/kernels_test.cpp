

#include <bit>
#include <cfenv>
#include <cfloat>
#include <cmath>

#include "codec/targets.hpp"
#include "oracle.hpp"
#include "quantized/parameters.hpp"
#include "support/catch.hpp"

using namespace oracle;
using namespace qccl::detail;

namespace {

/// Runs `body` with each instruction set that this CPU has.
template <class Body>
void on_every_target(Body body) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    INFO(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body(*cpu_codec());
  }
  hwy::SetSupportedTargetsForTest(0);
}

/// Calls `body(first, count, launch)` on two pieces, as a collective's chunks would.
template <class Body>
void in_two_pieces(std::size_t count, Random& random, Body body) {
  const std::size_t cut = random() % (count / 2 + 1) * 2;
  body(0, cut, Launch{.streaming = random() % 2 == 0});
  body(cut, count - cut, Launch{.streaming = random() % 2 == 0});
}

/// The codes of a tensor from element `first` on.
Codes codes_from(Quantized& tensor, std::size_t first) {
  const qccl::QuantizedView view = tensor.view();
  Codes codes = HeldCodes(on_host(), layout_of(view, "the tensor"), view).codes;
  codes.data += bytes_of(codes.dtype, first);
  codes.phase = first;
  return codes;
}

std::byte* element(Array& array, std::size_t index) {
  return array.data() + bytes_of(array.dtype(), index);
}

void check_sum(std::vector<Quantized> terms, float divisor, const Array& expected) {
  Random random(expected.count());
  on_every_target([&](Codec& codec) {
    Array actual(expected.dtype(), expected.shape());
    in_two_pieces(actual.count(), random, [&](std::size_t first, std::size_t count, Launch launch) {
      std::vector<Codes> codes;
      codes.reserve(terms.size());
      for (Quantized& term : terms) codes.push_back(codes_from(term, first));
      codec.dequantize(codes, divisor, actual.dtype(), element(actual, first), count, launch);
    });
    check_same(actual, expected);

    // An Array is never aligned, as an output must be for the stage to stream into it.
    std::vector<std::byte> aligned(actual.view().bytes());
    std::vector<Codes> whole;
    whole.reserve(terms.size());
    for (Quantized& term : terms) whole.push_back(codes_from(term, 0));
    codec.dequantize(whole, divisor, actual.dtype(), aligned.data(), actual.count(),
                     {.streaming = true});
    CHECK(std::equal(aligned.begin(), aligned.end(), actual.data()));
  });
}

void check_codes(Array values, const Quantized& expected) {
  Random random(values.count());
  on_every_target([&](Codec& codec) {
    Quantized actual = expected;
    std::fill_n(actual.data.data(), actual.data.view().bytes(), std::byte{0x55});
    in_two_pieces(values.count(), random, [&](std::size_t first, std::size_t count, Launch launch) {
      codec.quantize(values.dtype(), element(values, first), codes_from(actual, first), count,
                     launch);
    });
    check_same(actual.data, expected.data);
  });
}

Quantized per_tensor(DType codes, const std::vector<double>& data, double scale) {
  const Shape shape{std::ssize(data)};
  return {{shape}, Array(codes, shape, data), Array(DType::float32, {1}, {scale})};
}

Array row(DType dtype, const std::vector<double>& values) {
  return {dtype, {std::ssize(values)}, values};
}

}  // namespace

TEST_CASE("dequantize sums its terms in order in fp32") {
  Random random(3);
  for (const auto& grouping : groupings) {
    for (const DType codes : code_dtypes) {
      std::vector<Quantized> terms(random() % 2 == 0 ? 1 : 3);
      for (Quantized& term : terms) term = random_quantized(codes, grouping, random);
      const float divisor = random() % 2 == 0 ? 1 : static_cast<float>(terms.size());
      Array expected(value_dtypes[random() % 3], grouping.shape);
      const double most = highest(expected.dtype());
      for (std::size_t i = 0; i < expected.count(); ++i) {
        float sum = terms[0].value(i);
        for (std::size_t t = 1; t < terms.size(); ++t) sum += terms[t].value(i);
        const bool saturates = std::isfinite(sum) && (terms.size() == 1 || divisor != 1);
        expected.set(i, saturates ? std::clamp<double>(sum / divisor, -most, most) : sum);
      }
      INFO(describe(terms[0]) << " into " << to_string(expected.dtype()));
      check_sum(terms, divisor, expected);
    }
  }
}

TEST_CASE("only a SUM that truly overflows gives Inf") {
  for (const DType dtype : value_dtypes) {
    const double most = highest(dtype);
    const double scale = std::exp2(std::ilogb(most));
    const Quantized a = per_tensor(DType::int8, {127, -127, 1, 100, 1}, scale);
    const Quantized b = per_tensor(DType::int8, {127, -127, 1, -99, 0}, scale);
    check_sum({a}, 1, row(dtype, {most, -most, scale, most, scale}));
    check_sum({a, b}, 2, row(dtype, {most, -most, scale, scale / 2, scale / 2}));
    check_sum({a, b}, 1, row(dtype, {INFINITY, -INFINITY, INFINITY, scale, scale}));
  }
}

TEST_CASE("every fp8 code decodes, and a NaN comes out canonical") {
  for (const DType codes : {DType::float8_e4m3fn, DType::float8_e5m2}) {
    Quantized all = per_tensor(codes, std::vector<double>(256), 1);
    std::vector<double> values(256);
    for (std::size_t i = 0; i < 256; ++i) {
      all.data.data()[i] = static_cast<std::byte>(i);
      values[i] = all.data.get(i);
    }
    for (const DType dtype : value_dtypes) check_sum({all}, 1, row(dtype, values));
  }
  check_sum({per_tensor(DType::float8_e5m2, {INFINITY, INFINITY}, 1),
             per_tensor(DType::float8_e5m2, {-INFINITY, 1}, 1)},
            2, row(DType::float32, {NAN, INFINITY}));
}

TEST_CASE("every float code decodes with every 8-bit scale") {
  for (const DType codes : {DType::float4_e2m1fn, DType::float8_e4m3fn, DType::float8_e5m2}) {
    for (const DType scales : {DType::float8_e8m0fnu, DType::float8_e4m3fn}) {
      const oracle::Grouping grouping{{256, 256}, {}, 0, {1, 256}};
      Quantized all{grouping, Array(codes, grouping.shape), Array(scales, {256})};
      for (std::size_t i = 0; i < all.data.view().bytes(); ++i)
        all.data.data()[i] = static_cast<std::byte>(i);
      for (std::size_t i = 0; i < 256; ++i) all.scale.data()[i] = static_cast<std::byte>(i);
      Array expected(DType::float32, grouping.shape);
      for (std::size_t i = 0; i < expected.count(); ++i) {
        const double exact = all.data.get(i) * all.scale.get(i / 256);
        expected.set(i,
                     std::isfinite(exact) ? std::clamp<double>(exact, -FLT_MAX, FLT_MAX) : exact);
      }
      check_sum({all}, 1, expected);
    }
  }
}

TEST_CASE("an int32 code and its zero point are subtracted exactly") {
  Quantized tensor = per_tensor(DType::int32, {INT32_MAX, INT32_MAX - 1, INT32_MIN}, 1);
  tensor.zero_point = row(DType::int32, {INT32_MAX - 3});
  check_sum({tensor}, 1, row(DType::float32, {3, 2, -0x1p32}));
  tensor.data = row(DType::int32, {INT32_MAX, INT32_MAX - 1, INT32_MIN});
  check_codes(row(DType::float32, {7, 2, -0x1p32}), tensor);
}

TEST_CASE("quantize scales as its recipe says, rounds to even and saturates") {
  Random random(4);
  for (const auto& grouping : groupings) {
    for (const DType codes : code_dtypes) {
      Quantized expected = random_quantized(codes, grouping, random);
      Array values =
          random_values(value_dtypes[random() % 3], grouping.shape, highest(codes), random);
      for (std::size_t i = 0; i < values.count(); ++i) {
        if (i % 7 == 0) values.set(i, (static_cast<int>(i % 9) - 4.5) * expected.scale_at(i));
        if (i % 7 == 1) values.set(i, std::ldexp(values.get(i), -static_cast<int>(i % 35)));
        if (i % 101 == 3) values.set(i, i % 2 == 0 ? INFINITY : -INFINITY);
        if (expected.scale_at(i) == 0) values.set(i, -3);
        expected.data.set(i, expected.code_for(static_cast<float>(values.get(i)), i));
      }
      INFO(describe(expected) << " from " << to_string(values.dtype()));
      check_codes(values, expected);
    }
  }
}

TEST_CASE("a NaN becomes the zero point, or fp8's NaN") {
  for (const DType codes : code_dtypes) {
    if (codes == DType::float4_e2m1fn) continue;
    const double nan_code = is_float(codes) ? NAN : 3;
    Quantized expected = per_tensor(codes, {nan_code, nan_code, 4}, 1);
    if (!is_float(codes)) expected.zero_point = row(DType::int32, {3});
    Array values = row(DType::float32, {NAN, NAN, is_float(codes) ? 4.0 : 1.0});
    std::fill_n(element(values, 1), 4, std::byte{0xff});
    check_codes(values, expected);
  }
}

TEST_CASE("a scale whose reciprocal is not a normal number still quantizes") {
  for (const double scale : {0x1p-140, 0x1p127}) {
    const Quantized tensor = per_tensor(DType::int8, {0, 1, -1}, scale);
    const Array values = row(DType::float32, {0, scale, -scale});
    check_codes(values, tensor);
    check_sum({tensor}, 1, values);
  }
}

TEST_CASE("the caller's rounding mode changes nothing") {
  const Quantized tensor = per_tensor(DType::int8, {0, 2, 2}, 1);
  const Array values = row(DType::float32, {0.5, 1.5, 2.5});
  const Array thirds = row(DType::float32, {0, -5.0F / 3});
  const Quantized five = per_tensor(DType::int8, {0, -5}, 1);
  std::fesetround(FE_DOWNWARD);
  check_codes(values, tensor);
  check_sum({five}, 3, thirds);
  const int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK(mode == FE_DOWNWARD);
}

TEST_CASE("observe finds each group's reach, and keeps a NaN in its group") {
  Random random(5);
  for (const auto& grouping : groupings) {
    for (const DType dtype : value_dtypes) {
      const bool two_sided = random() % 2 == 0;
      Quantized tensor =
          random_quantized(two_sided ? DType::int8 : DType::float8_e5m2, grouping, random);
      if (!two_sided) tensor.scale = Array(DType::float8_e8m0fnu, grouping.scale_shape());
      Array values = random_values(dtype, grouping.shape, 10, random);
      if (dtype == DType::float32 && values.count() > 9) values.set(random() % values.count(), NAN);
      std::vector<std::uint32_t> expected(2 * tensor.scale.count());
      for (std::size_t i = 0; i < values.count(); ++i) {
        const auto value = static_cast<float>(values.get(i));
        std::uint32_t& side = expected[2 * grouping.group_of(i) + (two_sided && value < 0 ? 0 : 1)];
        side = std::max(side, std::bit_cast<std::uint32_t>(value) & 0x7fff'ffff);
      }
      INFO(describe(tensor) << " from " << to_string(dtype));
      on_every_target([&](Codec& codec) {
        std::vector<Reach> reach(tensor.scale.count());
        in_two_pieces(values.count(), random,
                      [&](std::size_t first, std::size_t count, Launch how) {
                        codec.observe(dtype, element(values, first), codes_from(tensor, first),
                                      reach.data(), count, how);
                      });
        std::vector<std::uint32_t> actual;
        for (const Reach group : reach) actual.insert(actual.end(), {group.below, group.above});
        CHECK(actual == expected);
      });
    }
  }
}

TEST_CASE("8-bit scales are those of the MX and NVFP4 recipes") {
  Random random(9);
  std::vector<float> sides{0, 0x1p-149F, 0x1p-120F, 6, 2784, 2785, FLT_MAX, INFINITY, NAN};
  while (sides.size() < 203)
    sides.push_back(std::exp2(std::uniform_real_distribution(-9.0F, 12.0F)(random)));
  std::ranges::shuffle(sides, random);
  std::vector<Reach> reach;
  std::vector<double> mx, nvfp4;
  for (const float side : sides) {
    reach.push_back({0, std::bit_cast<std::uint32_t>(side)});
    mx.push_back(std::isfinite(side) ? std::max(std::exp2(std::logb(side)) / 4.0, 0x1p-127) : NAN);
    nvfp4.push_back(std::max(side / 6, 0x1p-6F));
  }
  for (const Array& expected : {row(DType::float8_e8m0fnu, mx), row(DType::float8_e4m3fn, nvfp4)}) {
    on_every_target([&](Codec& codec) {
      Quantized tensor{{expected.shape(), 0},
                       Array(DType::float4_e2m1fn, expected.shape()),
                       Array(expected.dtype(), expected.shape())};
      std::uint32_t faults = 0;
      codec.calibrate(DType::float32, reach.data(), codes_from(tensor, 0), &faults, {});
      check_same(tensor.scale, expected);
      CHECK(faults == 1);
    });
  }
}

TEST_CASE("calibrate covers any finite reach with a usable scale, or gives NaN") {
  Random random(6);
  const std::vector<float> sides{0, 0x1p-149F, 1e-30F, 0.3F, 1, 77, 3e5F, FLT_MAX, INFINITY, NAN};
  std::vector<Reach> reach;
  for (const float below : sides) {
    for (const float above : sides) {
      reach.push_back({std::bit_cast<std::uint32_t>(below), std::bit_cast<std::uint32_t>(above)});
    }
  }
  for (std::size_t round = 0; round < 20 * code_dtypes.size(); ++round) {
    const DType codes = code_dtypes[round % code_dtypes.size()];
    Quantized tensor = random_quantized(codes, {{std::ssize(reach)}, 0}, random);
    if (bits_of(tensor.scale.dtype()) == 8 || tensor.tensor_scale.count() != 0) continue;
    std::uint32_t faults = 0;
    cpu_codec()->calibrate(DType::float32, reach.data(), codes_from(tensor, 0), &faults, {});
    CHECK(faults == 1);
    const bool affine = tensor.zero_point.count() != 0;
    for (std::size_t g = 0; g < reach.size(); ++g) {
      const double below = sides[g / sides.size()], above = sides[g % sides.size()];
      const double scale = tensor.scale_at(g), zero_point = tensor.zero_point_at(g);
      INFO(describe(tensor) << ": " << -below << " to " << above << " gives " << scale);
      REQUIRE((zero_point >= lowest(codes) && zero_point <= highest(codes)));
      if (!std::isfinite(below + above) || (below > 0 && !affine && lowest(codes) == 0) ||
          (tensor.scale.dtype() == DType::float16 && below + above >= FLT_MAX)) {
        REQUIRE(std::isnan(scale));
        continue;
      }
      const double slack = affine ? 0.5 : 0;
      REQUIRE((std::isnormal(static_cast<float>(scale)) && scale <= 0x1p126));
      REQUIRE((zero_point - lowest(codes) + slack) * scale >= below);
      REQUIRE((highest(codes) - zero_point + slack) * scale >= above);
    }
  }
}
