#include "lossless/cascade.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>
#include <utility>

namespace qccl::detail::lossless {
namespace {

/// In sixteenths of a bit, for the whole sample.
using Cost = std::size_t;
constexpr Cost bit = 16;
/// What a pass over a byte is worth in time, so that no level is added for a trifle.
constexpr Cost pass = 2;

constexpr std::size_t least_sampled = 128, most_sampled = 512;
constexpr std::size_t most_ranked = 24;
constexpr std::size_t most_low_bits = 6;

/// Calls `visit` with the indices of at most `size` of `count` bytes. They come in short runs, to
/// touch few cache lines, an odd distance apart, so as not to keep to a few columns of a matrix.
template <class Visit>
void each_sampled(std::size_t count, std::size_t size, Visit visit) {
  constexpr std::size_t run = 4;
  const std::size_t step = count <= size ? run : ceil_div(count * run, size) | 1;
  for (std::size_t first = 0; first + run <= count; first += step) {
    for (std::size_t i = 0; i < run; ++i) visit(first + i, i);
  }
}

/// What a first, small sample shows.
enum class Look { constant, random, skewed };

Look look_at(const Byte* bytes, std::size_t count, std::size_t stride) {
  std::array<Byte, 256> seen{};
  unsigned sampled = 0;
  each_sampled(count, 128,
               [&](std::size_t i, std::size_t) { seen[bytes[i * stride]] = 1, ++sampled; });
  const auto distinct = std::accumulate(seen.begin(), seen.end(), Byte{0});
  if (distinct == 1) return Look::constant;
  // 128 random bytes have 101 values, give or take 4. With 7 bits of entropy they have 81.
  return 640 * distinct >= (640 - 3 * sampled / 2) * sampled ? Look::random : Look::skewed;
}

/// The symbols of a sample, each as its count times 256 plus itself, in no order.
class Tally {
 public:
  Tally(const Byte* plane, std::size_t count) {
    // Two tables halve the waits for a common symbol's counter.
    std::array<std::array<std::uint16_t, 256>, 2> counts{};
    each_sampled(count, std::clamp(count / 8, least_sampled, most_sampled),
                 [&](std::size_t i, std::size_t turn) { ++counts[turn % 2][plane[i]], ++total_; });
    for (std::size_t symbol = 0; symbol < 256; ++symbol) counts[0][symbol] += counts[1][symbol];
    std::size_t size = 0;
    for (std::uint32_t first = 0; first < 256; first += 8) {
      const auto some = std::span(counts[0]).subspan(first).first<8>();
      if (std::memcmp(some.data(), std::array<std::uint16_t, 8>{}.data(), some.size_bytes()) == 0)
        continue;
      for (std::uint32_t i = 0; i < some.size(); ++i) {
        entries_[size] = some[i] * 256U + first + i;
        size += some[i] != 0 ? 1 : 0;
      }
    }
    size_ = size;
  }

  std::size_t total() const { return total_; }
  std::span<const std::uint32_t> entries() const { return {entries_.data(), size_}; }

  /// Drops each symbol's lowest bit.
  void halve() {
    std::size_t size = 0;
    std::uint32_t sum = 0, previous = 256;
    for (const std::uint32_t entry : entries()) {
      const std::uint32_t symbol = entry % 256 / 2;
      const bool same = symbol == std::exchange(previous, symbol);
      sum = (same ? sum : symbol) + entry / 256 * 256;
      size += same ? 0 : 1;
      entries_[size - 1] = sum;
    }
    size_ = size;
  }

 private:
  std::array<std::uint32_t, 257> entries_;
  std::size_t size_ = 0;
  std::size_t total_ = 0;
};

struct Choice {
  Cascade cascade;
  Cost cost;
};

/// The best levels for the tally of a plane of `count` bytes, by dynamic programming over its
/// symbols from the rarest to the commonest.
Choice choose_levels(const Tally& tally, std::size_t count) {
  std::array<std::uint32_t, 256> ranked;
  // A level may take in more symbols than the sample has, so those that are rare do not matter.
  std::size_t size = 0;
  const std::uint32_t least = tally.entries().size() > most_ranked ? tally.total() / 64 * 256 : 0;
  for (const std::uint32_t entry : tally.entries()) {
    ranked[size] = entry;
    size += entry >= least ? 1 : 0;
  }
  std::sort(ranked.begin(), ranked.begin() + size, std::greater{});
  size = std::min(size, most_ranked);

  std::array<std::size_t, most_ranked + 1> left, bits{};
  std::array<Cost, most_ranked + 1> costs;
  left[0] = tally.total();
  for (std::size_t i = 0; i < size; ++i) left[i + 1] = left[i] - ranked[i] / 256;
  // A level's tag and symbols, and on average half a group of padding.
  std::array<Cost, Level::most_bits + 1> fixed;
  for (std::size_t width = 1; width < fixed.size(); ++width) {
    fixed[width] = ((8U << width) + width * group / 2) * bit * tally.total() / count;
  }
  for (std::size_t i = size + 1; i-- > 0;) {
    costs[i] = left[i] * 8 * bit;
    for (std::size_t width = 1; width <= Level::most_bits && i < size; ++width) {
      const std::size_t next = std::min(i + (1U << width) - 1, size);
      const Cost cost = fixed[width] + left[i] * (width * bit + pass) + costs[next];
      if (cost < costs[i]) costs[i] = cost, bits[i] = width;
    }
  }

  Choice choice{.cost = costs[0]};
  Cascade& cascade = choice.cascade;
  for (std::size_t i = 0; i < size && bits[i] > 0 && cascade.depth < Cascade::most_levels;) {
    Level& level = cascade.room[cascade.depth++];
    level.bits = bits[i];
    // A symbol has only one code, so spare codes go to those that follow the last one ranked.
    for (std::size_t j = 0; j < level.size(); ++j, ++i) {
      if (i < size) {
        level.symbols[j] = static_cast<Byte>(ranked[i]);
        continue;
      }
      const auto chosen = std::span(level.symbols).first(j);
      Byte spare = chosen.back();
      while (std::ranges::find(chosen, spare) != chosen.end()) ++spare;
      level.symbols[j] = spare;
    }
    // Too little of the sample escapes from a sparse plane to say how to code the rest.
    if (i == 1 && 8 * left[1] < left[0]) break;
  }
  return choice;
}

}  // namespace

bool looks_random(const Byte* bytes, std::size_t count, std::size_t stride) {
  return look_at(bytes, count, stride) == Look::random;
}

Cascade choose_cascade(const Byte* plane, std::size_t count) {
  if (count < group / 4) return {};
  const Look look = look_at(plane, count, 1);
  if (look == Look::random) return {};
  if (look == Look::constant) return {.depth = 1, .room = {Level{1, {plane[0]}}}};
  Tally tally(plane, count);
  // A sample flatters the code that was fitted to it, so a small gain is no gain.
  Choice best{.cost = tally.total() * (8 * bit - bit / 4)};
  for (std::size_t low_bits = 0; low_bits <= most_low_bits; ++low_bits, tally.halve()) {
    const Cost low = low_bits == 0 ? 0 : tally.total() * (low_bits * bit + pass);
    // Neighbours are merged until some symbol is common enough to earn a code of a few bits.
    const std::size_t commonest = std::ranges::max(tally.entries()) / 256;
    if (16 * commonest < tally.total()) continue;
    Choice choice = choose_levels(tally, count);
    choice.cascade.low_bits = low_bits;
    choice.cost += low;
    if (choice.cost < best.cost) best = choice;
    if ((low_bits == 0 ? 5 : 3) * commonest > tally.total()) break;
  }
  return best.cascade;
}

}  // namespace qccl::detail::lossless
