// Every instruction set writes the oracle's bytes.

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include "format/layout.hpp"
#include "harness.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

using detail::FusedStep;
using detail::Term;

enum class Values : std::uint8_t { ordinary, extreme };

/// Runs of values, each of its own kind and size.
Floats make_values(std::size_t count, DType dtype, Values kind, std::mt19937& random) {
  const double largest = oracle::largest(dtype);
  const double tiny = oracle::from_bits(dtype, 300);
  const std::array sizes{1.0, 1e-3, 300.0, 0.0, tiny, 1e-36, largest, largest / 2};
  Floats values;
  while (values.size() < count) {
    const double size = sizes[random() % (kind == Values::ordinary ? 4 : sizes.size())];
    Floats run = uniform(1 + random() % 300, size, random);
    const auto shape = random() % 8;
    for (float& value : run) {
      if (shape == 0) value = std::abs(value);
      if (shape == 1) value = -std::abs(value);
      if (shape == 2) value = static_cast<float>(size);
      if (shape == 3 && size == 300) value = std::round(value / 300 * 254) / 2;  // Ties.
    }
    if (kind == Values::extreme && shape == 4) {
      run[0] = std::array{INFINITY, -INFINITY, NAN}[random() % 3];
    }
    values.insert(values.end(), run.begin(), run.end());
  }
  values.resize(count);
  return values;
}

/// A tensor whose NaNs have any sign and payload.
Bytes make_tensor(std::size_t count, DType dtype, Values kind, std::mt19937& random) {
  const Floats values = make_values(count, dtype, kind, random);
  Bytes tensor = oracle::to_tensor(dtype, values);
  for (std::size_t i = 0; i < count; ++i) {
    if (!std::isnan(values[i])) continue;
    std::fill_n(&tensor[bytes_of(dtype, i)], bytes_of(dtype), std::byte{0xFF});
    if (random() % 2 == 0) tensor[bytes_of(dtype, i + 1) - 1] = std::byte{0x7F};
  }
  return tensor;
}

struct Shape {
  /// A letter a term: 'i' for the input, 'e' for an encoded one.
  std::string_view terms;
  float divisor;
  bool encodes;
  bool stores;
};

constexpr std::array<Shape, 12> shapes{{
    {"i", 1, true, false},
    {"i", 1, true, true},
    {"i", 1, false, true},
    {"e", 1, false, true},
    {"e", 1, true, true},
    {"e", 3, false, true},
    {"ie", 1, true, true},
    {"ei", 2, true, true},
    {"ee", 1, false, true},
    {"eie", 3, true, false},
    {"eei", 1, false, true},
    {"eeeeieeeeee", 11, false, true},
}};

struct Outputs {
  Bytes encoded;
  Bytes stored;
  Bytes residual;
};

/// A step with random operands, alignments and options.
class Trial {
 public:
  Trial(Format format, DType dtype, Shape shape, std::size_t count, Values kind,
        std::mt19937& random)
      : format_(format), dtype_(dtype), shape_(shape), count_(count), choices_(random()) {
    for (const char term : shape.terms) {
      Bytes tensor = make_tensor(count, dtype, kind, random);
      terms_.push_back(term == 'i' ? std::move(tensor)
                                   : oracle::encode(format, oracle::from_tensor(dtype, tensor)));
    }
    Floats residual = make_values(count, dtype, kind, random);
    for (float& value : residual) value /= 64;
    residual_ = oracle::to_tensor(DType::float32, residual);
  }

  /// Makes the same choices each time.
  Outputs run(const std::function<void(const FusedStep&, detail::Launch)>& fuse) const {
    std::minstd_rand random(choices_);
    const auto offset = [&] {
      return std::array<std::size_t, 6>{0, 0, 16, 4, 1, 63}[random() % 6];
    };
    std::vector<Guarded> memory;
    std::vector<Term> terms;
    for (std::size_t t = 0; t < terms_.size(); ++t) {
      terms.push_back({memory.emplace_back(terms_[t], offset()).data(), shape_.terms[t] == 'e'});
    }
    Guarded encoded(Bytes(detail::encoded_bytes(format_, count_), std::byte{0xEE}), offset());
    Guarded separate(Bytes(bytes_of(dtype_, count_), std::byte{0xEE}), offset());
    Guarded residual(residual_, offset() / 4 * 4);
    const std::size_t input = shape_.terms.find('i');
    Guarded& stored = input < terms.size() && random() % 2 == 0 ? memory[input] : separate;

    FusedStep step{count_, terms, shape_.divisor};
    if (shape_.encodes) step.encoded = encoded.data();
    if (shape_.stores) step.stored = stored.data();
    if (random() % 2 == 0) step.residual = reinterpret_cast<float*>(residual.data());
    fuse(step, {.streaming = random() % 2 == 0});
    for (std::size_t t = 0; t < terms_.size(); ++t) {
      if (&memory[t] != &stored) REQUIRE(difference(memory[t].contents(), terms_[t]) == "none");
    }
    return {encoded.contents(), stored.contents(), residual.contents()};
  }

  /// `around` is given the codec's call to make.
  void check(const std::function<void(std::function<void()>)>& around = [](const auto& call) {
    call();
  }) const {
    CAPTURE(format_.block, shape_.terms, shape_.encodes, shape_.stores, count_);
    const Outputs expected =
        run([&](const FusedStep& step, detail::Launch) { oracle::fuse(format_, dtype_, step); });
    for_each_target([&] {
      const Outputs actual = run([&](const FusedStep& step, detail::Launch launch) {
        around([&] { codec().fuse(format_, dtype_, {&step, 1}, launch); });
      });
      REQUIRE(difference(actual.encoded, expected.encoded) == "none");
      REQUIRE(difference(actual.stored, expected.stored) == "none");
      REQUIRE(difference(actual.residual, expected.residual) == "none");
    });
  }

 private:
  Format format_;
  DType dtype_;
  Shape shape_;
  std::size_t count_;
  std::mt19937::result_type choices_;
  std::vector<Bytes> terms_;
  Bytes residual_;
};

TEST_CASE("Every shape of step gives the oracle's bytes", "[fuse]") {
  const Values kind = GENERATE(Values::ordinary, Values::extreme);
  std::mt19937 random(1);
  for_each_format_and_dtype([&](Format format, DType dtype) {
    for (const int block : blocks) {
      for (const Shape& shape : shapes) {
        const std::size_t count = random() % (shape.terms.size() > 3 ? 600 : 5000);
        Trial({format.encoding, block}, dtype, shape, count, kind, random).check();
      }
    }
  });
}

TEST_CASE("Every tail gives the oracle's bytes", "[fuse]") {
  std::mt19937 random(2);
  for_each_format_and_dtype([&](Format format, DType dtype) {
    for (const int block : blocks) {
      for (const std::size_t count : {0, 1, 7, 31, 32, 33, 64, 65, 96, 255, 256, 257, 2048, 2049}) {
        Trial({format.encoding, block}, dtype, {"ie", 1, true, true}, count, Values::ordinary,
              random)
            .check();
      }
    }
  });
}

TEST_CASE("The caller's float environment changes nothing, and is kept", "[fuse]") {
  const auto in_hostile_environment = [](const std::function<void()>& call) {
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
    call();
    const volatile float one = 1;
    const volatile bool still_upward = one + 1e-30F > one;
    std::fesetenv(FE_DFL_ENV);
    REQUIRE(still_upward);
  };
  std::mt19937 random(3);
  for_each_format_and_dtype([&](Format format, DType dtype) {
    Trial(format, dtype, {"eie", 3, true, true}, 4000, Values::extreme, random)
        .check(in_hostile_environment);
  });

  const Floats subnormals{0x1p-140F, 0x1p-140F};
  Floats sum(1);
  const std::array terms{reinterpret_cast<const std::byte*>(subnormals.data()),
                         reinterpret_cast<const std::byte*>(&subnormals[1])};
  in_hostile_environment([&] {
    codec().reduce(DType::float32, Op::sum, terms, reinterpret_cast<std::byte*>(sum.data()), 1, {});
  });
  CHECK(sum[0] == 0x1p-139F);
}

TEST_CASE("Cutting a range into steps at block boundaries changes no value", "[fuse]") {
  std::mt19937 random(4);
  for_each_format_and_dtype([&](Format format, DType dtype) {
    constexpr std::size_t count = 7001;
    const Bytes input = make_tensor(count, dtype, Values::extreme, random);
    const auto run = [&](const std::vector<std::size_t>& cuts) {
      Bytes stored(input.size());
      Floats residual(count, 0.25F);
      std::vector<Term> terms(cuts.size());
      std::vector<Bytes> encoded;
      std::vector<FusedStep> steps;
      for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
        const std::size_t size = cuts[i + 1] - cuts[i];
        terms[i] = {&input[bytes_of(dtype, cuts[i])]};
        encoded.emplace_back(detail::encoded_bytes(format, size));
        steps.push_back({size, std::span(terms).subspan(i, 1), 1, encoded[i].data(),
                         &stored[bytes_of(dtype, cuts[i])], &residual[cuts[i]]});
      }
      codec().fuse(format, dtype, steps, {.streaming = true});
      return Outputs{.stored = stored, .residual = oracle::to_tensor(DType::float32, residual)};
    };
    const Outputs whole = run({0, count});
    const Outputs parts = run({0, 128, 128, 2304, 6912, count});
    CHECK(difference(parts.stored, whole.stored) == "none");
    CHECK(difference(parts.residual, whole.residual) == "none");
  });
}

}  // namespace
}  // namespace qccl::test
