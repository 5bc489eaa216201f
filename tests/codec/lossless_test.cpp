// The lossless codec, against the oracle and the entropy of its inputs.

#include <algorithm>
#include <cfenv>
#include <limits>

#include "harness.hpp"
#include "lossless/frame.hpp"
#include "support/catch.hpp"
#include "support/lossless_oracle.hpp"
#include "support/tensors.hpp"

namespace qccl::test {
namespace {

namespace lossless = detail::lossless;
using detail::lossless::Content;
using detail::lossless::frame_bound;
using detail::lossless::Malformed;
using detail::lossless::Reader;

Bytes decompress(const Bytes& frame, std::size_t size) {
  Guarded output(Bytes(size), 3);
  Reader in(frame);
  lossless::decompress(in, {output.data(), size});
  CHECK(in.left() == 0);
  return output.contents();
}

/// Checks the frame for `bytes` in every way, and returns its length.
std::size_t framed_size(const Bytes& bytes, Content content) {
  Bytes first;
  for_each_target([&] {
    Guarded input(bytes, 1), room(Bytes(frame_bound(bytes.size())), 5);
    const std::size_t size = lossless::compress({input.data(), bytes.size()}, content, room.data());
    Bytes frame = room.contents();
    REQUIRE(size <= frame.size());
    frame.resize(size);
    if (first.empty()) first = frame;
    CHECK(difference(frame, first) == "none");
    CHECK(difference(decompress(frame, bytes.size()), bytes) == "none");
    CHECK(difference(input.contents(), bytes) == "none");
  });
  std::span<const std::byte> rest = first;
  CHECK(difference(oracle::read_frame(rest, bytes.size()), bytes) == "none");
  CHECK(rest.empty());
  return first.size();
}

template <class T>
double bits_each(const std::vector<T>& values, Content content) {
  return 8.0 * static_cast<double>(framed_size(bytes_in(values), content)) /
         static_cast<double>(values.size());
}

constexpr std::size_t count = 70000;

TEST_CASE("lossless: floats of every width take little more than their entropy") {
  std::mt19937 random(1);
  // A normal value's exponent has 2.55 bits of entropy.
  const Floats values = gradients(count, random);
  CHECK(bits_each(values, Content::of(DType::float32)) < 24 + 2.9);
  CHECK(bits_each(top_halves(values), Content::of(DType::bfloat16)) < 8 + 2.9);
  CHECK(bits_each(autocast_gradients(count, random), Content::of(DType::float32)) < 8 + 3);

  std::vector<double> normal(count);
  std::ranges::generate(normal, [&] { return std::normal_distribution<double>()(random); });
  CHECK(bits_each(normal, Content::of(DType::float64)) < 53 + 4.2);
  const Floats narrow(normal.begin(), normal.end());
  const auto codes_of = [&](Format format) {
    Bytes codes = encode(format, DType::float32, narrow);
    codes.resize(count * code_bits(format) / 8);
    return codes;
  };
  CHECK(framed_size(codes_of(fp16), Content::of(DType::float16)) < count * (11 + 3) / 8);
  CHECK(framed_size(codes_of(fp8), Content::of(DType::float8_e4m3fn)) < count * (4 + 3) / 8);
}

TEST_CASE("lossless: zeros cost little, in runs or scattered") {
  std::mt19937 random(2);
  CHECK(bits_each(Floats(count), Content::of(DType::float32)) < 0.05);
  Floats rows = gradients(count, random), relu = rows;
  for (std::size_t i = 0; i < count; ++i) rows[i] = i / 256 % 16 == 0 ? rows[i] : 0;
  CHECK(bits_each(rows, Content::of(DType::float32)) < 27.0 / 16 + 0.4);
  for (float& x : relu) x = std::max(0.0F, x);
  CHECK(bits_each(top_halves(relu), Content::of(DType::bfloat16)) < 8);
}

TEST_CASE("lossless: an average of short values is as small as their sum") {
  std::mt19937 random(3);
  for (const std::size_t ranks : {3, 7, 1000}) {
    Floats sums = autocast_gradients(count, random);
    sums[100] = -0.0F, sums[101] = 1e-42F, sums[102] = std::numeric_limits<float>::infinity();
    Floats means = sums;
    for (float& x : means) x /= static_cast<float>(ranks);
    const Content content = Content::of(DType::float32, ranks);
    const double bits = bits_each(means, content);
    CHECK(bits < bits_each(sums, Content::of(DType::float32)) + 0.05);

    std::fesetround(FE_UPWARD);
    Bytes frame(frame_bound(sizeof(float) * count));
    frame.resize(lossless::compress(bytes_in(means), content, frame.data()));
    const Bytes decoded = decompress(frame, sizeof(float) * count);
    std::fesetround(FE_TONEAREST);
    CHECK(difference(decoded, bytes_in(means)) == "none");

    // Neither of these is a quotient, so their sections go as they are.
    means[200] = std::numeric_limits<float>::max();
    means[40000] = std::bit_cast<float>(0x7F800123);
    CHECK(bits_each(means, content) > bits + 1);
  }
}

TEST_CASE("lossless: every format shrinks, with any block") {
  std::mt19937 random(4);
  Floats values = gradients(count, random);
  // Real gradients have outliers, which leave a block's other codes small.
  for (std::size_t i = 0; i < count; i += 32) values[i] *= 16;
  for (Format format : formats()) {
    for (const int block : blocks) {
      format.block = block;
      INFO(to_string(format));
      const Bytes encoded = encode(format, DType::float32, values);
      const std::size_t saved = encoded.size() - framed_size(encoded, Content::of(format));
      CHECK(8.0 * static_cast<double>(saved) / count > 0.4);
    }
  }
}

TEST_CASE("lossless: codes that are already quantized shrink, whatever their zero point") {
  std::mt19937 random(7);
  std::normal_distribution<double> normal;
  const auto code = [&](double deviation, long zero_point) {
    return static_cast<std::uint8_t>(std::lround(deviation * normal(random)) + zero_point);
  };
  // A rounded normal value has 2.05 bits of entropy more than the logarithm of its deviation.
  std::vector<std::uint8_t> codes(count);
  for (const long zero_point : {0, 101}) {
    std::ranges::generate(codes, [&] { return code(16, zero_point); });
    CHECK(bits_each(codes, Content::of(DType::uint8)) < 6.05 + 0.4);
    std::ranges::generate(codes,
                          [&] { return code(2, zero_point) % 16 + 16 * code(2, zero_point); });
    CHECK(bits_each(codes, Content::of(DType::uint4)) < 2 * (3.05 + 0.3));
  }
}

TEST_CASE("lossless: any bytes survive any guess, and grow by under 1%") {
  std::mt19937 random(5);
  std::vector<Content> contents{{}, Content::of(DType::float32, 3)};
  for (const DType dtype : {DType::byte, DType::int16, DType::int32, DType::int64, DType::float16,
                            DType::float32, DType::float64, DType::float8_e5m2, DType::int4}) {
    contents.push_back(Content::of(dtype));
  }
  for (const Format format : formats()) contents.push_back(Content::of({format.encoding, 32}));

  for (std::size_t trial = 0; trial < 20 * contents.size(); ++trial) {
    const Content content = contents[trial % contents.size()];
    const bool is_range = content.kind == Content::Kind::encoded && trial % 7 != 0;
    const std::size_t unit =
        is_range ? encode({static_cast<Encoding>(content.type), 32}, DType::float32, {1}).size()
                 : 1;
    Bytes bytes = random_bytes(random() % (2 << random() % 17) / unit * unit, random);
    // Stretches of noise, of one byte, and of skewed bytes above some bits of noise.
    for (std::size_t at = 0; at < bytes.size() && trial % 5 != 0;) {
      std::geometric_distribution<unsigned> skewed(1 - std::exp2(-0.1 * (1 + random() % 80)));
      const unsigned base = random(), noise = random() % 3 == 0 ? random() % 9 : 0;
      for (const std::size_t end = std::min(bytes.size(), at + random() % 30000); at < end; ++at) {
        bytes[at] =
            static_cast<std::byte>(base + (skewed(random) << noise) + random() % (1 << noise));
      }
    }
    INFO("trial " << trial);
    const std::size_t size = framed_size(bytes, content);
    CHECK(100 * size <= 101 * std::max<std::size_t>(bytes.size(), 1024));
  }
}

TEST_CASE("lossless: a frame that is cut short or damaged is refused, as the oracle refuses it") {
  std::mt19937 random(6);
  Floats values = autocast_gradients(700, random);
  values[9] = 0.1F;
  const Bytes bytes = bytes_in(values);
  Bytes frame(frame_bound(bytes.size()));
  frame.resize(lossless::compress(bytes, Content::of(DType::float32), frame.data()));
  for (std::size_t at = 0; at < frame.size(); ++at) {
    Bytes output(bytes.size()), expected;
    Reader cut({frame.data(), at});
    CHECK_THROWS_AS(lossless::decompress(cut, output), Malformed);

    Bytes damaged = frame;
    damaged[at] ^= static_cast<std::byte>(1 << random() % 8);
    Reader in(damaged);
    try {
      std::span<const std::byte> rest = damaged;
      expected = oracle::read_frame(rest, bytes.size());
    } catch (const std::out_of_range&) {
      CHECK_THROWS_AS(lossless::decompress(in, output), Malformed);
      continue;
    }
    lossless::decompress(in, output);
    CHECK(difference(output, expected) == "none");
  }
}

}  // namespace
}  // namespace qccl::test
