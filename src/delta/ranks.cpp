#include "delta/ranks.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "lossless/kernels.hpp"

namespace qccl::detail {
namespace {

using lossless::Byte;
using lossless::kernels;
using lossless::KeyRange;
using Ranks = std::vector<std::uint32_t>;

constexpr std::size_t most_classes = 6;
constexpr unsigned most_low_bits = 18;

/// Each value's top byte, after the sign: the exponent of a float.
std::vector<Byte> keys_of(std::span<const std::byte> values, std::size_t width) {
  constexpr std::size_t tile = 2048;
  std::vector<Byte> keys(round_up(values.size() / width, tile));
  std::array<Byte, tile * sizeof(double)> last_tile{};
  std::array<Byte, tile> unwanted;
  std::array<Byte*, sizeof(double)> planes;
  planes.fill(unwanted.data());
  for (std::size_t first = 0; first < keys.size(); first += tile) {
    const auto* from = reinterpret_cast<const Byte*>(values.data()) + first * width;
    if (const std::size_t left = values.size() - first * width; left < tile * width) {
      std::copy_n(from, left, last_tile.begin());
      from = last_tile.data();
    }
    planes[width - 1] = keys.data() + first;
    kernels().split(from, tile, {width, true}, planes.data());
  }
  return keys;
}

/// A Rice code of the gaps between ranks: the high part in unary, and then the low bits.
void write_gaps(const Ranks& ranks, lossless::Writer& out) {
  const std::size_t mean = (ranks.back() + 1 - ranks.size()) / ranks.size();
  const auto low_bits = static_cast<unsigned>(std::bit_width(mean / 2));
  out.write(static_cast<Byte>(low_bits));
  std::uint64_t pending = 0;
  std::size_t filled = 0;
  const auto put = [&](std::uint64_t bits, std::size_t count) {
    pending |= bits << filled;
    for (filled += count; filled >= 8; filled -= 8, pending >>= 8) {
      out.write(static_cast<Byte>(pending));
    }
  };
  std::uint32_t next = 0;
  for (const std::uint32_t rank : ranks) {
    const std::uint32_t gap = rank - std::exchange(next, rank + 1);
    put(0, gap >> low_bits);
    put(1 | (gap & ((1U << low_bits) - 1)) << 1, 1 + low_bits);
  }
  put(0, 7);
}

void read_gaps(lossless::Reader& in, std::size_t limit, Ranks& ranks) {
  const unsigned low_bits = in.read();
  lossless::expect(low_bits <= most_low_bits, "a gap has too many bits");
  std::uint32_t pending = 0;
  unsigned filled = 0;
  std::uint64_t next = 0;
  for (std::uint32_t& rank : ranks) {
    std::uint64_t high = 0;
    for (; pending == 0; pending = in.read()) high += std::exchange(filled, 8);
    const auto zeros = static_cast<unsigned>(std::countr_zero(pending));
    pending >>= zeros + 1;
    for (filled -= zeros + 1; filled < low_bits; filled += 8)
      pending |= std::uint32_t{in.read()} << filled;
    next += (high + zeros) << low_bits | (pending & ((1U << low_bits) - 1));
    lossless::expect(next < limit, "a change is beyond its piece");
    rank = static_cast<std::uint32_t>(next++);
    pending >>= low_bits;
    filled -= low_bits;
  }
}

}  // namespace

void write_ranks(std::span<const std::byte> old, std::size_t width, const Byte* marks,
                 lossless::Writer& out) {
  const std::size_t count = old.size() / width;
  const std::vector<Byte> keys = keys_of(old, width);
  Ranks ranks(count / 8);
  ranks.resize(kernels().rank_marks(keys.data(), count, {0, 255}, marks, ranks.data()));
  std::vector<Byte> changed(ranks.size());
  std::ranges::transform(ranks, changed.begin(), [&](std::uint32_t at) { return keys[at]; });
  std::ranges::sort(changed);

  // The classes have about as many changes each, and enough to pay for their headers.
  const std::size_t classes = std::clamp<std::size_t>(changed.size() / 32, 1, most_classes);
  std::vector<Byte> highest;
  for (std::size_t i = 1; i <= classes; ++i)
    highest.push_back(changed[changed.size() * i / classes - 1]);
  highest.erase(std::unique(highest.begin(), highest.end()), highest.end());

  out.write(static_cast<Byte>(highest.size()));
  for (std::size_t i = 0; i < highest.size(); ++i) {
    const KeyRange range{static_cast<Byte>(i == 0 ? 0 : highest[i - 1] + 1), highest[i]};
    ranks.resize(changed.size());
    ranks.resize(kernels().rank_marks(keys.data(), count, range, marks, ranks.data()));
    out.write(range.highest);
    out.write_value(static_cast<std::uint16_t>(ranks.size()));
    write_gaps(ranks, out);
  }
}

void read_ranks(lossless::Reader& in, std::span<const std::byte> old, std::size_t width,
                Byte* marks) {
  const std::size_t count = old.size() / width;
  const std::vector<Byte> keys = keys_of(old, width);
  std::fill_n(marks, lossless::word_bytes(count, 1), 0);
  const std::size_t classes = in.read();
  lossless::expect(classes <= most_classes, "a patch has too many classes");
  Ranks ranks;
  for (std::size_t i = 0, lowest = 0; i < classes; ++i) {
    const KeyRange range{static_cast<Byte>(lowest), in.read()};
    const std::size_t changes = in.read<std::uint16_t>();
    lossless::expect(range.highest >= lowest && changes <= count, "a class is out of range");
    ranks.resize(changes);
    read_gaps(in, count, ranks);
    lossless::expect(kernels().mark_ranks(keys.data(), count, range, ranks, marks),
                     "a change is beyond its class");
    lowest = range.highest + 1U;
  }
}

}  // namespace qccl::detail
