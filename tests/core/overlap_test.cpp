#include <array>
#include <random>
#include <set>
#include <vector>

#include "qccl/error.hpp"
#include "support/catch.hpp"
#include "tensor/aliasing.hpp"
#include "tensor/check.hpp"

namespace {

using qccl::TensorView;

std::array<std::byte, 8192> memory;

TensorView random_view(std::mt19937& random) {
  const auto draw = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  std::vector<std::int64_t> shape(draw(0, 3)), strides(shape.size());
  for (auto& size : shape) size = draw(1, 5);
  for (auto& stride : strides) stride = draw(-12, 12);
  constexpr std::array dtypes{qccl::DType::int8, qccl::DType::int16, qccl::DType::float32};
  return {static_cast<void*>(memory.data() + 4096 + draw(-20, 20)), dtypes[draw(0, 2)], shape,
          strides};
}

/// The offset of every byte of every element, in row-major order.
std::vector<std::int64_t> bytes_in(const TensorView& view) {
  const auto element = static_cast<std::int64_t>(qccl::bytes_of(view.dtype()));
  std::vector<std::int64_t> bytes;
  for (std::int64_t i = 0; i < static_cast<std::int64_t>(view.count()); ++i) {
    std::int64_t offset = static_cast<std::byte*>(view.data()) - memory.data();
    std::int64_t rest = i;
    for (std::size_t d = view.shape().size(); d-- > 0; rest /= view.shape()[d]) {
      offset += rest % view.shape()[d] * view.strides()[d] * element;
    }
    for (std::int64_t byte = 0; byte < element; ++byte) bytes.push_back(offset + byte);
  }
  return bytes;
}

std::set<std::int64_t> distinct(const std::vector<std::int64_t>& bytes) {
  return {bytes.begin(), bytes.end()};
}

bool is_writable(const TensorView& view) {
  try {
    qccl::detail::check_writable(view, "it");
    return true;
  } catch (const qccl::ArgumentError&) {
    return false;
  }
}

bool in_place(const TensorView& input, std::size_t position, const TensorView& output) {
  qccl::detail::Aliasing aliasing(2);
  aliasing.add_input(input, position);
  aliasing.add_output(output, 0);
  return aliasing.check();
}

}  // namespace

TEST_CASE("overlap agrees with a comparison of every byte") {
  std::mt19937 random(1);
  int overlapping = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const TensorView a = random_view(random), b = random_view(random);
    const auto of_a = bytes_in(a), of_b = bytes_in(b);
    auto both = distinct(of_a);
    both.insert(of_b.begin(), of_b.end());
    const bool shared = both.size() < distinct(of_a).size() + distinct(of_b).size();
    overlapping += shared ? 1 : 0;
    CAPTURE(trial);
    REQUIRE(qccl::detail::overlap(a, b) == shared);
    REQUIRE(is_writable(a) == (distinct(of_a).size() == of_a.size()));
  }
  CHECK(overlapping > 500);
  CHECK(overlapping < 4500);
}

TEST_CASE("long views that interleave do not overlap") {
  constexpr std::int64_t rows = std::int64_t{1} << 40;
  auto* base = reinterpret_cast<float*>(memory.data());
  CHECK_FALSE(qccl::detail::overlap({base, {rows}, {4}}, {base + 1, {rows}, {6}}));
  CHECK(qccl::detail::overlap({base, {rows}, {4}}, {base + 2, {rows}, {6}}));
}

TEST_CASE("an input may overlap an output only as the same part of the data") {
  auto* base = reinterpret_cast<float*>(memory.data());
  const TensorView flat{base, {24}}, left_half{base, {6, 4}, {8, 1}};
  CHECK(in_place({base + 8, {8}}, 32, flat));
  CHECK(in_place({base + 16, {2, 4}, {8, 1}}, 32, left_half));
  CHECK(in_place({base + 8, {4}}, 16, left_half));
  CHECK_FALSE(in_place({base + 4, {6, 4}, {8, 1}}, 0, left_half));

  CHECK_THROWS_AS(in_place({base + 1, {24}}, 0, flat), qccl::ArgumentError);
  CHECK_THROWS_AS(in_place({base, {4, 6}, {1, 4}}, 0, flat), qccl::ArgumentError);
  CHECK_THROWS_AS(in_place({base + 8, {2, 4}, {8, 1}}, 32, left_half), qccl::ArgumentError);
}
