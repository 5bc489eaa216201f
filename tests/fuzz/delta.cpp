// Weight deltas, applied to a fixed state.

#include "qccl/delta.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "delta/checksum.hpp"
#include "support/allocations.hpp"
#include "target.hpp"

namespace qccl::fuzz {
namespace {

struct Model {
  std::array<std::uint16_t, 2500> embed{};
  std::array<float, 200> matrix{};
  std::array<std::uint8_t, 67> codes{};
  std::int64_t steps = 0;

  /// As it is after `step` steps of training.
  explicit Model(std::size_t step) : steps(static_cast<std::int64_t>(step)) {
    for (std::size_t i = 0; i < embed.size(); ++i) embed[i] = 7 * i + (i * i % 97 < step * step);
    for (std::size_t i = 0; i < matrix.size(); ++i)
      matrix[i] = static_cast<float>(i + i % 3 * step);
    codes.back() = step / 2;
  }

  Weights weights() {
    return {{"codes", codes},
            {"embed", embed},
            {"head", embed},
            {"matrix", {matrix.data(), {10, 20}, {1, 10}}},
            {"steps", steps}};
  }
  bool operator==(const Model&) const = default;
};

constexpr std::array<std::size_t, 4> steps{0, 1, 3, 10};

bool apply(std::span<const std::byte> delta) {
  Model model(0);
  take_allocated_bytes();
  const bool valid = accepts([&] { apply_delta(model.weights(), delta); });
  require(take_allocated_bytes() <= std::size_t{1} << 20,
          "memory does not follow a delta's claims");
  require(valid || model == Model(0), "a refused delta changes nothing");
  // A fuzzer cannot make up a piece's checksum, but it can take one from another seed.
  const auto known = [&](auto tensor) {
    return std::ranges::any_of(
        steps, [&](std::size_t step) { return Model(step).*tensor == model.*tensor; });
  };
  require(
      known(&Model::embed) && known(&Model::matrix) && known(&Model::codes) && known(&Model::steps),
      "a tensor ends with values that some delta's author meant");
  return valid;
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> seeds;
  for (const std::size_t step : steps) {
    const auto delta = encode_delta(Model(0).weights(), Model(step).weights());
    seeds.emplace_back(reinterpret_cast<const char*>(delta.data()), delta.size());
  }
  return seeds;
}

bool check(std::string_view input) {
  const auto bytes = std::as_bytes(std::span(input));
  if (bytes.size() >= sizeof(detail::Checksum)) {
    // No fuzzer finds the last checksum, so it also gets a right one.
    std::vector<std::byte> sealed(bytes.begin(), bytes.end());
    const std::size_t size = bytes.size() - sizeof(detail::Checksum);
    const detail::Checksum sum = detail::checksum(bytes.first(size));
    std::memcpy(sealed.data() + size, &sum, sizeof sum);
    apply(sealed);
  }
  return apply(bytes);
}

}  // namespace qccl::fuzz
