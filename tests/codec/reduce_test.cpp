// The exact reductions.

#include <cfloat>
#include <cmath>
#include <cstring>
#include <limits>

#include "harness.hpp"
#include "qccl/error.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

constexpr std::array ops{Op::sum, Op::avg, Op::min, Op::max, Op::product};
constexpr std::array narrow_floats{DType::float16, DType::bfloat16, DType::float8_e4m3fn,
                                   DType::float8_e5m2};

bool is_float(DType dtype) { return dtype >= DType::float16; }

/// Random bits, with runs of the values that arithmetic treats specially.
Bytes make_term(DType dtype, std::size_t count, std::mt19937& random) {
  Bytes term = random_bytes(bytes_of(dtype, count), random);
  for (std::size_t i = 0; i < count; ++i) {
    if (i / 4 % 3 == 0) continue;
    const std::uint64_t sign = std::uint64_t{1} << (bits_of(dtype) - 1);
    std::uint64_t bits = std::array<std::uint64_t, 5>{0, 1, sign, sign - 1, ~0ULL}[random() % 5];
    if (is_float(dtype) && i / 4 % 3 == 1) {
      const double top = oracle::largest(dtype);
      const double near_one = 1 + static_cast<double>(random() % 1000) / 777;
      const double value = std::array{top, top, near_one, near_one, HUGE_VAL}[random() % 5];
      bits = oracle::to_bits(dtype, random() % 4 == 0 ? -value : value);
    }
    std::memcpy(&term[bytes_of(dtype, i)], &bits, bytes_of(dtype));
  }
  return term;
}

/// Reduces into term `alias`, or into memory of its own if there is no such term.
void check_against_oracle(DType dtype, Op op, const std::vector<Bytes>& terms, std::size_t alias) {
  const std::size_t count = terms[0].size() / bytes_of(dtype);
  CAPTURE(to_string(dtype), to_string(op), terms.size(), count);
  Bytes expected(terms[0].size());
  std::vector<const std::byte*> pointers(terms.size());
  for (std::size_t t = 0; t < terms.size(); ++t) pointers[t] = terms[t].data();
  oracle::reduce(dtype, op, pointers, expected.data(), count);
  for_each_target([&] {
    std::vector<Guarded> memory;
    for (std::size_t t = 0; t < terms.size(); ++t) {
      pointers[t] = memory.emplace_back(terms[t], t * count).data();
    }
    Guarded& to = alias < terms.size() ? memory[alias] : memory.emplace_back(terms[0], count);
    codec().reduce(dtype, op, pointers, to.data(), count, {});
    REQUIRE(difference(to.contents(), expected) == "none");
  });
}

template <class T>
T reduce(Op op, const std::vector<T>& values, DType dtype = dtype_of<T>()) {
  std::vector<const std::byte*> terms(values.size());
  for (std::size_t t = 0; t < terms.size(); ++t) {
    terms[t] = reinterpret_cast<const std::byte*>(&values[t]);
  }
  T result{};
  codec().reduce(dtype, op, terms, reinterpret_cast<std::byte*>(&result), 1, {});
  return result;
}

TEST_CASE("Every dtype and op gives the oracle's bytes", "[reduce]") {
  std::mt19937 random(1);
  for (int number = 1; number <= static_cast<int>(DType::float8_e5m2); ++number) {
    const auto dtype = static_cast<DType>(number);
    for (const Op op : ops) {
      if (dtype == DType::boolean && op == Op::avg) continue;
      for (const std::size_t ranks : {1, 2, 3, 7}) {
        for (const std::size_t count : {0, 1, 7, 64, 333}) {
          std::vector<Bytes> terms(ranks);
          for (Bytes& term : terms) term = make_term(dtype, count, random);
          check_against_oracle(dtype, op, terms, random() % (2 * ranks));
        }
      }
    }
  }
}

TEST_CASE("Every code of each narrow float is read and rounded as the oracle does", "[reduce]") {
  std::mt19937 random(2);
  for (const DType dtype : narrow_floats) {
    // For 8 bits these are all the pairs. For 16, each code meets a random one and a neighbour.
    std::vector<Bytes> terms(2, Bytes(bytes_of(dtype, 65536)));
    for (std::size_t i = 0; i < 65536; ++i) {
      const std::size_t other = bits_of(dtype) == 8 ? i / 256 : i ^ (random() >> random() % 32);
      std::memcpy(&terms[0][bytes_of(dtype, i)], &i, bytes_of(dtype));
      std::memcpy(&terms[1][bytes_of(dtype, i)], &other, bytes_of(dtype));
    }
    check_against_oracle(dtype, Op::avg, terms, 0);
    check_against_oracle(dtype, Op::product, terms, 1);
  }
}

TEST_CASE("Narrow floats accumulate in fp32", "[reduce]") {
  const BFloat16 one{0x3F80};
  CHECK(reduce<BFloat16>(Op::sum, {{0x4380}, one, one, one, one}).bits == 0x4382);  // 260
  CHECK(reduce<Float16>(Op::avg, {{0x7B53}, {0x7B53}}).bits == 0x7B53);             // 60,000
  CHECK(reduce<Float16>(Op::avg, {{1}, {1}}).bits == 1);                            // 2^-24
}

TEST_CASE("AVG never overflows", "[reduce]") {
  for (std::size_t ranks = 1; ranks <= 40; ++ranks) {
    CHECK(reduce(Op::avg, Floats(ranks, FLT_MAX)) >= FLT_MAX * 0.99999F);
    CHECK(reduce(Op::avg, Floats(ranks, FLT_MAX)) <= FLT_MAX);
    CHECK(std::isfinite(reduce(Op::avg, std::vector(ranks, -DBL_MAX))));
    CHECK(reduce(Op::avg, std::vector(ranks, INT64_MIN)) == INT64_MIN);
    CHECK(reduce(Op::avg, std::vector(ranks, UINT64_MAX)) == UINT64_MAX);
  }
  CHECK(reduce<std::int8_t>(Op::avg, {-128, -127}) == -127);
  CHECK(reduce<float>(Op::sum, {FLT_MAX, FLT_MAX}) == INFINITY);
}

TEST_CASE("MIN and MAX keep NaN, and order infinities and zeros", "[reduce]") {
  for (const Op op : {Op::min, Op::max}) {
    CHECK(std::isnan(reduce<float>(op, {NAN, 1, INFINITY})));
    CHECK(std::isnan(reduce<double>(op, {-HUGE_VAL, 1, NAN})));
    CHECK(std::signbit(reduce<float>(op, {0.0F, -0.0F})) == (op == Op::min));
    CHECK(std::signbit(reduce<float>(op, {-0.0F, 0.0F})) == (op == Op::min));
  }
  CHECK(reduce<float>(Op::min, {INFINITY, 1}) == 1);
  CHECK(reduce<float>(Op::max, {INFINITY, 1}) == INFINITY);
}

TEST_CASE("Integer sums and products wrap", "[reduce]") {
  CHECK(reduce<std::int32_t>(Op::sum, {INT32_MAX, 1}) == INT32_MIN);
  CHECK(reduce<std::uint16_t>(Op::product, {65535, 65535}) == 1);
}

TEST_CASE("What cannot be reduced is refused by name", "[reduce]") {
  const std::vector<std::uint8_t> values{1, 1};
  CHECK_THROWS_WITH(reduce(Op::sum, values, DType::byte), ContainsSubstring("byte"));
  CHECK_THROWS_WITH(reduce(Op::max, values, DType::int4), ContainsSubstring("int4"));
  CHECK_THROWS_WITH(reduce(Op::avg, values, DType::boolean), ContainsSubstring("bool"));
  CHECK_THROWS_AS(codec().fuse(int8, DType::float64, {}, {}), ArgumentError);
  CHECK_THROWS_AS(codec().fuse(exact, DType::float32, {}, {}), ArgumentError);
}

}  // namespace
}  // namespace qccl::test
