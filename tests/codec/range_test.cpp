// The error bounds (C4) and the handling of values that are not finite (C5), against plain doubles.

#include <algorithm>
#include <cmath>

#include "format/layout.hpp"
#include "harness.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

constexpr std::size_t count = 256;

Floats rounded(DType dtype, const Floats& values) {
  return oracle::from_tensor(dtype, oracle::to_tensor(dtype, values));
}

Floats constant(double value) {
  Floats values(count, static_cast<float>(value));
  return values;
}

/// The most that storing in a dtype changes a value of this size.
double rounding(DType dtype, double size) {
  if (dtype == DType::float16) return std::max(size * 0x1p-11, 0x1p-25);
  return size * (dtype == DType::bfloat16 ? 0x1p-8 : 0x1p-24);
}

double largest_magnitude(std::span<const float> values) {
  return std::max(std::ranges::max(values), -std::ranges::min(values));
}

/// Checks an all_reduce against the bound of docs/formats.md.
void check_sum(Format format, DType dtype, Op op, std::vector<Floats> ranks) {
  for (Floats& values : ranks) values = rounded(dtype, values);
  const Floats result = two_shot(format, dtype, op, ranks);
  const double divisor = op == Op::avg ? static_cast<double>(ranks.size()) : 1;
  const double e = error_bound(format);
  const auto block = static_cast<std::size_t>(format.block);
  for (std::size_t first = 0; first < count; first += block) {
    double size = 0;
    for (const Floats& values : ranks) {
      size += largest_magnitude(std::span(values).subspan(first, block)) / divisor;
    }
    const double bound = size * (2 * e + e * e + static_cast<double>(ranks.size()) * 0x1p-23);
    for (std::size_t i = first; i < first + block; ++i) {
      double sum = 0;
      for (const Floats& values : ranks) sum += values[i] / divisor;
      if (std::abs(result[i] - sum) <= bound + rounding(dtype, std::abs(result[i])) &&
          std::isfinite(result[i])) {
        continue;
      }
      FAIL("value " << i << " is " << result[i] << ", not within " << bound << " of " << sum);
    }
  }
}

TEST_CASE("One quantization keeps its bound, which is tight, at every size", "[range]") {
  std::mt19937 random(1);
  for (Format format : formats()) {
    INFO(to_string(format));
    double worst = 0;
    for (int trial = 0; trial <= 2000; ++trial) {
      format.block = blocks[random() % blocks.size()];
      const double top = oracle::largest(DType::float32);
      const double size = 1e-30 * std::pow(top / 1e-30, trial / 2000.0);
      const Floats values = uniform(static_cast<std::size_t>(format.block), size, random);
      const Floats back = round_trip(format, DType::float32, values);
      for (std::size_t i = 0; i < values.size(); ++i) {
        const double error = std::abs(double{back[i]} - values[i]) / size;
        worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
      }
    }
    CHECK(worst <= error_bound(format));
    CHECK(worst >= 0.9 * error_bound(format));
  }
}

TEST_CASE("A sum keeps its bound from 1e-30 to the dtype's maximum", "[range]") {
  std::mt19937 random(2);
  for_each_format_and_dtype([&](Format format, DType dtype) {
    const double top = oracle::largest(dtype);
    for (const std::size_t world : {2, 3, 7, 33}) {
      for (const double size : {1e-30, 1e-9, 1e-5, 1.0, top / 64, top}) {
        CAPTURE(world, size);
        std::vector<Floats> ranks(world);
        for (Floats& values : ranks) values = uniform(count, size, random);
        check_sum(format, dtype, Op::avg, ranks);
        if (size < top) check_sum(format, dtype, Op::sum, ranks);
      }
      check_sum(format, dtype, Op::avg, std::vector(world, constant(top)));
      check_sum(format, dtype, Op::avg, std::vector(world, constant(-top)));
    }
  });
}

TEST_CASE("A sum is infinite only if it truly overflows", "[range]") {
  std::mt19937 random(3);
  for_each_format_and_dtype([&](Format format, DType dtype) {
    const double top = oracle::largest(dtype);
    check_sum(format, dtype, Op::sum, {constant(top), constant(top), constant(-top)});
    // Each sum is the maximum exactly, so about half of the encoding errors push it over.
    const double ulp = top - oracle::from_bits(dtype, oracle::to_bits(dtype, top) - 1);
    std::vector<Floats> ranks(2, Floats(count));
    for (std::size_t i = 0; i < count; ++i) {
      const double part = std::round(top / ulp * static_cast<double>(random() % 1000) / 1000) * ulp;
      ranks[0][i] = static_cast<float>(top - part);
      ranks[1][i] = static_cast<float>(part);
    }
    check_sum(format, dtype, Op::sum, ranks);
    const Floats over = two_shot(format, dtype, Op::sum, {constant(top), constant(top / 4)});
    CHECK(std::ranges::none_of(over, [](float value) { return std::isfinite(value); }));
  });
}

TEST_CASE("One huge value costs only its block's precision", "[range]") {
  for (const Format format : formats()) {
    std::vector<Floats> ranks(2, constant(1));
    ranks[0][5] = 1e30F;
    check_sum(format, DType::float32, Op::sum, ranks);
    check_sum(format, DType::float32, Op::avg, {constant(70000), constant(1)});
  }
}

TEST_CASE("AVG of fp16 tensors neither overflows nor underflows", "[range]") {
  for (const Format format : formats()) {
    const std::vector least(2, constant(0x1p-24));
    CHECK(two_shot(format, DType::float16, Op::avg, least) == least[0]);
    const std::vector large(2, constant(60000));
    if (format != bf16) CHECK(two_shot(format, DType::float16, Op::avg, large) == large[0]);
  }
}

TEST_CASE("Zeros stay zeros, signs stay, and the maximum stays finite", "[range]") {
  std::mt19937 random(4);
  for_each_format_and_dtype([&](Format format, DType dtype) {
    for (const double size : {0.0, 1e-9, 1.0, oracle::largest(dtype)}) {
      Floats values = uniform(count, size, random);
      values[1] = static_cast<float>(size);
      for (std::size_t i = 0; i < count; i += 3) values[i] = 0;
      const Floats back = round_trip(format, dtype, values);
      for (std::size_t i = 0; i < count; ++i) {
        REQUIRE(std::isfinite(back[i]));
        REQUIRE((back[i] == 0 || double{back[i]} * values[i] > 0));
      }
    }
  });
}

TEST_CASE("A NaN or an infinity spoils at most its block", "[range]") {
  for_each_format_and_dtype([](Format format, DType dtype) {
    const Floats clean = two_shot(format, dtype, Op::avg, std::vector(2, constant(1)));
    for (const float bad : {NAN, INFINITY, -INFINITY}) {
      for (const std::size_t rank : {0, 1}) {
        std::vector<Floats> ranks(2, constant(1));
        ranks[rank][130] = bad;
        const Floats result = two_shot(format, dtype, Op::avg, ranks);
        CHECK(!std::isfinite(result[130]));
        CHECK(std::equal(result.begin(), result.begin() + 128, clean.begin()));
      }
    }
  });
}

TEST_CASE("Error feedback loses nothing over many steps", "[range]") {
  std::mt19937 random(5);
  const Floats input = uniform(count, 1, random);
  const detail::Term term{reinterpret_cast<const std::byte*>(input.data())};
  Floats residual(count);
  Floats sent(count);
  Bytes encoded(detail::encoded_bytes(int4, count));
  const detail::FusedStep step{
      count,          {&term, 1}, 1, encoded.data(), reinterpret_cast<std::byte*>(sent.data()),
      residual.data()};
  std::vector<double> lost(count);
  for (int i = 0; i < 100; ++i) {
    codec().fuse(int4, DType::float32, {&step, 1}, {});
    for (std::size_t j = 0; j < count; ++j) lost[j] += double{input[j]} - sent[j];
  }
  for (std::size_t j = 0; j < count; ++j) {
    REQUIRE(std::abs(lost[j] - residual[j]) < 1e-5);
    REQUIRE(std::abs(residual[j]) < 0.1);
  }
}

}  // namespace
}  // namespace qccl::test
