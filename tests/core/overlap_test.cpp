#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "qccl/communicator.hpp"
#include "qccl/error.hpp"
#include "qccl/tensor.hpp"
#include "support/catch.hpp"
#include "tensor/aliasing.hpp"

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
    qccl::check_writable(view, "it");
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

/// Views that share no byte: `view` cut again and again, into halves or into alternate slices.
void cut(const TensorView& view, int depth, std::mt19937& random, std::vector<TensorView>& pieces) {
  std::vector shape(view.shape().begin(), view.shape().end());
  std::vector strides(view.strides().begin(), view.strides().end());
  const std::size_t d = random() % shape.size();
  const std::int64_t size = shape[d], stride = strides[d];
  if (depth == 0) return pieces.push_back(view);
  if (size == 1) return cut(view, depth - 1, random, pieces);
  const bool alternate = random() % 2 == 0, reversed = random() % 8 == 0;
  for (const int half : {0, 1}) {
    shape[d] = (size + 1 - half) / 2;
    strides[d] = alternate ? 2 * stride : stride;
    std::int64_t offset = half * stride * (alternate ? 1 : (size + 1) / 2);
    if (reversed) offset += (shape[d] - 1) * std::exchange(strides[d], -strides[d]);
    cut({static_cast<std::int16_t*>(view.data()) + offset, shape, strides}, depth - 1, random,
        pieces);
  }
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
    REQUIRE(qccl::overlap(a, b) == shared);
    REQUIRE(is_writable(a) == (distinct(of_a).size() == of_a.size()));
  }
  CHECK(overlapping > 500);
  CHECK(overlapping < 4500);
}

TEST_CASE("long views that interleave do not overlap") {
  constexpr std::int64_t rows = std::int64_t{1} << 40;
  auto* base = reinterpret_cast<float*>(memory.data());
  CHECK_FALSE(qccl::overlap({base, {rows}, {4}}, {base + 1, {rows}, {6}}));
  CHECK(qccl::overlap({base, {rows}, {4}}, {base + 2, {rows}, {6}}));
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

TEST_CASE("a long list is refused exactly if two of its views share a byte") {
  std::mt19937 random(2);
  int refused = 0;
  for (int trial = 0; trial < 600; ++trial) {
    std::vector<TensorView> views;
    cut({reinterpret_cast<std::int16_t*>(memory.data() + 3584), {6, 10, 9}}, 7, random, views);
    std::shuffle(views.begin(), views.end(), random);
    views.resize(views.size() * (1 + trial % 4) / 4);
    // An intruder, which may fall into a gap.
    const TensorView model = views[random() % views.size()];
    if (trial % 3 != 0) {
      views.emplace_back(static_cast<std::int16_t*>(model.data()) + random() % 40, model.shape(),
                         model.strides());
    }

    std::map<std::int64_t, int> readers, writers;
    qccl::detail::Aliasing aliasing(views.size());
    for (std::size_t i = 0; i < views.size(); ++i) {
      const bool output = random() % 4 != 0;
      // So far apart that no pair is in place.
      output ? aliasing.add_output(views[i], i << 20) : aliasing.add_input(views[i], i << 20);
      for (const std::int64_t byte : bytes_in(views[i])) ++(output ? writers : readers)[byte];
    }
    CAPTURE(trial);
    if (std::ranges::any_of(writers, [&](auto at) { return at.second + readers[at.first] > 1; })) {
      ++refused;
      REQUIRE_THROWS_AS(aliasing.check(), qccl::ArgumentError);
    } else {
      REQUIRE_FALSE(aliasing.check());
    }
  }
  CHECK(refused > 150);
  CHECK(refused < 450);
}

TEST_CASE("a collective takes a million views that interleave") {
  constexpr std::int64_t side = 1000, views = side * side;
  std::vector<float> values(4 * views), input(values.size());
  std::iota(input.begin(), input.end(), 0.0f);
  qccl::Communicator comm(std::move(qccl::local_transports(1)[0]));
  // Comparing every pair would take hours.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);

  std::vector<TensorView> list;
  list.reserve(views);
  SECTION("columns") {
    for (std::int64_t i = 0; i < views; ++i) list.push_back({&values[i], {4}, {views}});
    comm.all_gather(input, list);
    CHECK(values[3 * views + 7] == 4 * 7 + 3);

    // In place, from one view that spans them all.
    comm.all_gather(TensorView{values.data(), {views, 4}, {1, views}}, list);
    CHECK(values[3 * views + 7] == 4 * 7 + 3);
  }
  SECTION("tiles") {
    for (std::int64_t i = 0; i < views; ++i) {
      list.push_back({&values[i / side * 4 * side + i % side * 2], {2, 2}, {2 * side, 1}});
    }
    comm.all_gather(input, list);
    CHECK(values[2 * side + 2 * 7 + 1] == 4 * 7 + 3);
  }
  list.back() = list[views / 3];
  CHECK_THROWS_WITH(comm.all_gather(input, list), ContainsSubstring("share memory"));
  CHECK(std::chrono::steady_clock::now() < deadline);
}
