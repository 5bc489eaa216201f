// encode_delta and apply_delta.

#include "qccl/delta.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "harness.hpp"
#include "qccl/error.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace qccl::test {
namespace {

using Halves = std::vector<std::uint16_t>;

TensorView bf16_view(Halves& values) {
  return {values.data(), DType::bfloat16, {std::ssize(values)}};
}

/// Moves a share of the values by one unit in the last place.
Halves nudged(Halves values, double share, std::mt19937& random) {
  std::bernoulli_distribution moves(share);
  for (std::uint16_t& value : values) value += moves(random) ? random() % 2 * 2 - 1 : 0;
  return values;
}

Bytes from_hex(std::string_view text) {
  Bytes bytes;
  for (std::size_t i = 0; i < text.size(); i += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoi(std::string(text.substr(i, 2)), nullptr, 16)));
  }
  return bytes;
}

TEST_CASE("delta: its size is near the entropy of the change") {
  std::mt19937 random(1);
  for (const double share : {0.002, 0.016, 0.1}) {
    Halves old = top_halves(gradients(600001, random)), next = nudged(old, share, random);
    const Bytes delta = encode_delta({{"w", bf16_view(old)}}, {{"w", bf16_view(next)}});
    const double entropy = share - share * std::log2(share) - (1 - share) * std::log2(1 - share);
    CHECK(8.0 * static_cast<double>(delta.size()) <
          1.25 * entropy * static_cast<double>(old.size()));
    for_each_target([&] {
      CHECK(difference(encode_delta({{"w", bf16_view(old)}}, {{"w", bf16_view(next)}}), delta) ==
            "none");
      Halves mine = old;
      apply_delta({{"w", bf16_view(mine)}}, delta);
      CHECK((mine == next));
    });
  }
}

TEST_CASE("delta: it is smaller still where small values change most, as they do in training") {
  std::mt19937 random(4);
  std::normal_distribution<float> normal;
  std::vector<float> weights(300000);
  std::ranges::generate(weights, [&] { return normal(random); });
  Halves old = top_halves(weights);
  for (float& weight : weights) weight += 1e-5F * normal(random);
  Halves next = top_halves(weights);
  const double changed = std::inner_product(old.begin(), old.end(), next.begin(), 0.0, std::plus(),
                                            std::not_equal_to());
  const Bytes delta = encode_delta({{"w", bf16_view(old)}}, {{"w", bf16_view(next)}});
  const double positions = changed * std::log2(std::numbers::e * 300000 / changed);
  CHECK(8.0 * static_cast<double>(delta.size()) < positions + changed);
  apply_delta({{"w", bf16_view(old)}}, delta);
  CHECK((old == next));
}

TEST_CASE("delta: any dtype, count and change arrives bit for bit") {
  std::mt19937 random(2);
  for (int number = 0; number <= static_cast<int>(DType::uint4); ++number) {
    for (const std::int64_t count : {0, 2, 62, 66, 5000, number % 6 == 1 ? 262146 : 4096}) {
      const auto dtype = static_cast<DType>(number);
      INFO(to_string(dtype) << " x " << count);
      Bytes old = random_bytes(bytes_of(dtype, count), random), next = old;
      const std::size_t rarity = 1 << random() % 10;
      for (std::byte& byte : next) byte = random() % rarity == 0 ? std::byte(random()) : byte;
      const auto state = [&](std::byte* data) { return Weights{{"x", {data, dtype, {count}}}}; };
      Guarded mine(old, 1);
      apply_delta(state(mine.data()), encode_delta(state(old.data()), state(next.data())));
      CHECK(difference(mine.contents(), next) == "none");
    }
  }
}

TEST_CASE("delta: the two ends may lay their tensors out differently") {
  std::vector<int> old{1, 2, 3, 4, 5, 6}, next{1, 20, 3, 4, 5, 60};
  const Bytes delta = encode_delta({{"m", {old.data(), {2, 3}}}}, {{"m", {next.data(), {2, 3}}}});
  std::vector<int> columns{1, 4, -1, 2, 5, -1, 3, 6};
  apply_delta({{"m", {columns.data(), {2, 3}, {1, 3}}}}, delta);
  CHECK(columns == std::vector{1, 4, -1, 20, 5, -1, 3, 60});
}

TEST_CASE("delta: tied weights are stored once, and patched once") {
  std::mt19937 random(3);
  Halves old = top_halves(gradients(50000, random)), next = nudged(old, 0.1, random);
  const auto pair = [](Halves& a, Halves& b) {
    return Weights{{"a", bf16_view(a)}, {"b", bf16_view(b)}};
  };
  Halves copy = next, other = nudged(old, 0.1, random);
  const Bytes tied = encode_delta(pair(old, old), pair(next, next));
  const Bytes apart = encode_delta(pair(old, old), pair(next, copy));
  CHECK(10 * tied.size() < 6 * apart.size());
  for (const Bytes& delta : {tied, apart}) {
    Halves a = old, b = old, both = old;
    apply_delta(pair(a, b), delta);
    apply_delta(pair(both, both), delta);
    CHECK((a == next && b == next && both == next));
  }
  Halves both = old;
  CHECK_THROWS_WITH(apply_delta(pair(both, both), encode_delta(pair(old, old), pair(next, other))),
                    ContainsSubstring(R"("b" is tied to "a", but the delta gives them different)"));
  CHECK((both == old));
}

TEST_CASE("delta: a wrong base or any damage is refused, and nothing changes") {
  std::vector<float> a{1, 2, 3}, b{4, 5}, new_a{1, 2.5, 3}, new_b{4, 6};
  const Weights state{{"a", a}, {"b", b}};
  const Bytes delta = encode_delta(state, {{"a", new_a}, {"b", new_b}});
  const auto refuses = [&](const Weights& weights, const Bytes& bytes, const std::string& why) {
    const auto before = std::pair(a, b);
    CHECK_THROWS_AS(apply_delta(weights, bytes), ArgumentError);
    CHECK_THROWS_WITH(apply_delta(weights, bytes), ContainsSubstring(why));
    CHECK(std::pair(a, b) == before);
  };
  for (std::size_t at = 0; at < delta.size(); ++at) {
    Bytes damaged = delta;
    damaged[at] ^= std::byte{4};
    refuses(state, damaged, at < 4 ? "no delta" : at < 8 ? "has version" : "is damaged");
    refuses(state, {delta.begin(), delta.begin() + static_cast<std::ptrdiff_t>(at)}, "delta");
  }
  refuses({{"a", a}}, delta, R"(the delta has "b" float32 [2] where the state has no more)");
  refuses({{"a", {a.data(), {3, 1}}}, {"b", b}}, delta, R"(the state has "a" float32 [3, 1])");
  refuses({{"a", a}, {"b", std::as_const(b)}}, delta, R"("b" is a view of const memory)");
  refuses({{"a", a}, {"b", {a.data() + 1, {2}}}}, delta, "overlap");
  refuses({{"a", a}, {"b", {b.data(), {2}, {}, Device::cuda}}}, delta, "qccl::cuda::on");
  b[0] = -4;
  refuses(state, delta, R"("b" does not hold the values that the delta starts from)");
  b[0] = 4;
  apply_delta(state, delta);
  CHECK((a == new_a && b == new_b));
  refuses(state, delta, "applied already");
  CHECK_THROWS_WITH(encode_delta(state, {{"a", a}, {"c", b}}), ContainsSubstring(R"(has "c")"));
}

TEST_CASE("delta: version 1 has these bytes") {
  const Bytes golden = from_hex(
#include "delta_v1.inc"
  );
  Halves old(4000), next(4000);
  std::iota(old.begin(), old.end(), 0x3F00);
  std::vector<std::int8_t> old_codes(128, 1), new_codes(128, 1);
  std::fill_n(new_codes.begin(), 70, -2);
  for (std::size_t i = 0; i < old.size(); ++i) {
    next[i] = old[i] + (i * i % 101 == 1 ? 1 : i % 211 == 0 ? -300 : 0);
  }
  std::int64_t steps = 7;
  const auto state = [&](Halves& values, std::vector<std::int8_t>& codes) {
    const TensorView view(values.data(), DType::bfloat16, {40, 100});
    return Weights{{"codes", codes}, {"embed", view}, {"head", view}, {"steps", steps}};
  };
  CHECK(difference(encode_delta(state(old, old_codes), state(next, new_codes)), golden) == "none");
  apply_delta(state(old, old_codes), golden);
  CHECK((old == next && old_codes == new_codes));
}

}  // namespace
}  // namespace qccl::test
