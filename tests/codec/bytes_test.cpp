// The bytes on the wire: worked out from docs/formats.md, and for every code.

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>
#include <string_view>

#include "codec/visit.hpp"
#include "format/scalar.hpp"
#include "harness.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

/// Hexadecimal bytes, where "xx*n" stands for n of them.
Bytes from_hex(std::string_view text) {
  std::istringstream words{std::string(text)};
  Bytes bytes;
  for (std::string word; words >> word;) {
    bytes.insert(bytes.end(), word.size() > 2 ? std::stoul(word.substr(3)) : 1,
                 static_cast<std::byte>(std::stoul(word, nullptr, 16)));
  }
  return bytes;
}

void check_golden(Encoding encoding, const Floats& values, std::string_view hex) {
  const Format format{encoding, 32};
  INFO(to_string(format));
  CHECK(difference(oracle::encode(format, values), from_hex(hex)) == "none");
  for_each_target(
      [&] { CHECK(difference(encode(format, DType::float32, values), from_hex(hex)) == "none"); });
}

struct Golden {
  Floats values;
  std::string_view hex;
};

TEST_CASE("Golden bytes", "[bytes]") {
  const std::map<Encoding, Golden> examples{
      // Ties go to even, and the largest float saturates.
      {Encoding::bf16,
       {{1, 257, 259, -INFINITY, -NAN, 3.4028235e38F},
        "80 3f 80 43 82 43 80 ff c0 7f 7f 7f 00*52"}},
      // The scale is 2.
      {Encoding::fp16, {{70000, -2, 4098}, "46 78 00 bc 00 68 00*58 00 00 00 40"}},
      // The scale is 2.
      {Encoding::int8, {{254, -254, 1, 3, -5}, "7f 81 00 02 fe 00*27 00 00 00 40"}},
      // The scale is 1. The last three are subnormal codes.
      {Encoding::fp8,
       {{448, -1, 17, 19, 0x1p-9F, 0x1p-10F, -0x3p-10F}, "7e b8 58 5a 01 00 82 00*25 00 00 80 3f"}},
      // These scales are 1 + 2^-15, and padding gets the zero point.
      {Encoding::qint8, {{-55, 200, 1}, "00 ff 38 37*29 37 01 80 3f"}},
      {Encoding::int4, {{-3, 12, 1}, "f0 34 33*14 03 01 80 3f"}},
      {Encoding::int6, {{-20, 43, 14}, "f0 42 44*14 6c 55*7 14 01 80 3f"}},
      {Encoding::int3, {{-2, 5, 1, 0, 0, 0, 3}, "bc 9a aa*6 42 00*3 02 01 80 3f"}},
      {Encoding::int2, {{-1, 2, 1}, "6c 55*7 01 01 80 3f"}},
  };
  for (const Format format : formats()) {
    INFO(to_string(format) << " needs golden bytes");
    REQUIRE(examples.contains(format.encoding));
    const auto& [values, hex] = examples.at(format.encoding);
    check_golden(format.encoding, values, hex);
  }
}

TEST_CASE("A block that is not finite has one encoding", "[bytes]") {
  for (const Format format : formats()) {
    if (format == bf16) continue;
    const std::string hex = "00*" + std::to_string(32 * code_bits(format) / 8) + " 00 00 c0 7f";
    for (const float bad : {INFINITY, -INFINITY, NAN}) {
      for (const float other : {1.0F, -1.0F}) check_golden(format.encoding, {other, bad}, hex);
    }
  }
}

/// A round trip of one block by a family's Rules alone, which the codecs override for some.
template <Encoding encoding>
Floats by_rules(Floats block) {
  using Rules = detail::scalar::Rules<encoding>;
  detail::scalar::Calibration calibration{};
  if constexpr (Rules::scaled) {
    const auto reach = [](float x) { return std::bit_cast<std::int32_t>(std::max(0.0F, x)); };
    calibration = detail::scalar::calibrate_block<encoding>(reach(-std::ranges::min(block)),
                                                            reach(std::ranges::max(block)));
  }
  for (float& x : block) x = Rules::dequantize(Rules::quantize(x, calibration), calibration.header);
  return block;
}

TEST_CASE("Each family's own arithmetic gives the oracle's values", "[bytes]") {
  std::mt19937 random(2);
  for (const Format format : formats()) {
    INFO(to_string(format));
    for (int exponent = -120; exponent <= 120; ++exponent) {
      const Floats block = uniform(128, std::ldexp(1.3, exponent), random);
      const Floats actual = detail::visit_lossy(
          format.encoding, [&]<class E>(E) { return by_rules<E::value>(block); });
      REQUIRE(actual ==
              oracle::decode(format, DType::float32, oracle::encode(format, block).data(), 128));
    }
  }
}

/// Every finite code of a float dtype.
Floats every_finite(DType dtype) {
  Floats values;
  for (std::uint64_t code = 0; code >> bits_of(dtype) == 0; ++code) {
    const double value = oracle::from_bits(dtype, code);
    if (std::isfinite(value)) values.push_back(static_cast<float>(value));
  }
  return values;
}

TEST_CASE("The oracle's narrow floats have their standard limits", "[bytes]") {
  CHECK(oracle::largest(DType::float8_e4m3fn) == 448);
  CHECK(oracle::largest(DType::float8_e5m2) == 57344);
  CHECK(oracle::largest(DType::float16) == 65504);
  CHECK(oracle::from_bits(DType::float8_e4m3fn, 1) == 0x1p-9);
  CHECK(oracle::from_bits(DType::float8_e5m2, 1) == 0x1p-16);
  CHECK(oracle::from_bits(DType::float16, 0x8001) == -0x1p-24);
  CHECK(oracle::from_bits(DType::bfloat16, 0x3FC0) == 1.5);
}

TEST_CASE("Every code, and each side of every tie, gives the oracle's bytes", "[bytes]") {
  for (const Format format : formats()) {
    INFO(to_string(format));
    // The values of the codes at a scale of about 1, in ascending order.
    Floats grid;
    if (format == bf16) grid = every_finite(DType::bfloat16);
    if (format == fp16) grid = every_finite(DType::float16);
    if (format == fp8) grid = every_finite(DType::float8_e4m3fn);
    if (grid.empty()) {
      const int top = format == int8 ? 127 : (1 << code_bits(format)) - 1;
      for (int code = format == int8 ? -top : 0; code <= top; ++code) {
        grid.push_back(static_cast<float>(code));
      }
    }
    std::ranges::sort(grid);

    Floats values;
    for (std::size_t i = 0; i + 1 < grid.size(); ++i) {
      if (values.size() % 128 == 0) values.insert(values.end(), 4, grid.back());
      const float tie = grid[i] / 2 + grid[i + 1] / 2;
      values.insert(values.end(),
                    {grid[i], std::nextafter(tie, grid[i]), tie, std::nextafter(tie, grid[i + 1])});
    }
    const Bytes encoded = oracle::encode(format, values);
    const Floats decoded = oracle::decode(format, DType::float32, encoded.data(), values.size());
    for_each_target([&] {
      CHECK(difference(encode(format, DType::float32, values), encoded) == "none");
      const Floats actual = decode(format, DType::float32, encoded, values.size());
      CHECK(difference(std::as_bytes(std::span(actual)), std::as_bytes(std::span(decoded))) ==
            "none");
    });
  }
}

TEST_CASE("fp16 and bf16 tensors survive the format of the same name", "[bytes]") {
  std::mt19937 random(1);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    Floats values = every_finite(dtype);
    std::ranges::shuffle(values, random);
    const Floats back = round_trip(dtype == DType::float16 ? fp16 : bf16, dtype, values);
    CHECK(difference(std::as_bytes(std::span(back)), std::as_bytes(std::span(values))) == "none");
  }
}

}  // namespace
}  // namespace qccl::test
