#include "delta/patch.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "codec/unaligned.hpp"
#include "delta/ranks.hpp"
#include "lossless/kernels.hpp"

namespace qccl::detail {
namespace {

using lossless::Byte;
using lossless::Content;
using lossless::group;
using lossless::kernels;
using lossless::word_bytes;

/// How a patch names the values that have changed.
enum class Changes : Byte { none, marked, ranked };

/// The values that are compared and then patched while they are in the first-level cache.
constexpr std::size_t tile = 4096;
using Positions = std::array<std::uint16_t, tile + group>;

/// Calls `body` with a zero of the unsigned type of `width` bytes.
template <class Body>
void with_width(std::size_t width, Body body) {
  if (width == 1) return body(std::uint8_t{});
  if (width == 2) return body(std::uint16_t{});
  return width == 4 ? body(std::uint32_t{}) : body(std::uint64_t{});
}

template <class T>
void write_at(std::byte* array, std::size_t index, T value) {
  std::memcpy(array + index * sizeof value, &value, sizeof value);
}

// A step is the difference of two values' bits, which for floats of one sign counts units in the
// last place. It is stored as 0, -1, 1, -2, ... are numbered, so that a small one has one byte.

template <class T>
T step_between(T from, T to) {
  const auto difference = static_cast<T>(to - from);
  return static_cast<T>(static_cast<T>(difference << 1) ^
                        (T{} - (difference >> (8 * sizeof(T) - 1))));
}

template <class T>
T take_step(T from, T step) {
  return static_cast<T>(from + static_cast<T>((step >> 1) ^ (T{} - (step & 1))));
}

/// Sets a bit for each of a tile's values that differs.
void mark_changes(const std::byte* from, const std::byte* to, std::size_t count, std::size_t width,
                  Byte* words) {
  const std::size_t grouped = count / group * group;
  const auto* a = reinterpret_cast<const Byte*>(from);
  const auto* b = reinterpret_cast<const Byte*>(to);
  kernels().compare(a, b, grouped, width, words);
  if (grouped == count) return;
  std::array<Byte, group * sizeof(double)> last_a{}, last_b{};
  std::copy(a + grouped * width, a + count * width, last_a.begin());
  std::copy(b + grouped * width, b + count * width, last_b.begin());
  kernels().compare(last_a.data(), last_b.data(), group, width, words + grouped / 8);
}

}  // namespace

Patch::Patch(std::size_t largest_piece)
    : mask_(allocate_host(word_bytes(largest_piece, 1))),
      steps_(allocate_host(round_up(largest_piece, group * sizeof(double)))) {}

std::span<std::byte> Patch::mask() const { return {mask_.get(), word_bytes(count_, 1)}; }

/// In whole groups, since a frame stores what is beyond them as it is.
std::span<std::byte> Patch::steps() const {
  return {steps_.get(), round_up(changed_, group) * width_};
}

void Patch::compare(DType dtype, std::span<const std::byte> from, Checksum sum_of_from,
                    const std::byte* to, std::byte* follow) {
  width_ = bytes_of(dtype);
  count_ = from.size() / width_;
  changed_ = 0;
  with_width(width_, [&]<class T>(T) {
    Positions positions;
    for (std::size_t first = 0; first < count_; first += tile) {
      const std::size_t size = std::min(tile, count_ - first);
      const std::byte* const a = from.data() + first * sizeof(T);
      const std::byte* const b = to + first * sizeof(T);
      std::byte* const follower = follow != nullptr ? follow + first * sizeof(T) : nullptr;
      std::byte* const steps = steps_.get() + changed_ * sizeof(T);
      Byte* const words = marks() + first / 8;
      mark_changes(a, b, size, sizeof(T), words);
      const std::size_t found = kernels().locate(words, size, positions.data());
      for (std::size_t i = 0; i < found; ++i) {
        const T value = detail::read<T>(b, positions[i]);
        write_at(steps, i, step_between(detail::read<T>(a, positions[i]), value));
        if (follower != nullptr) write_at(follower, positions[i], value);
      }
      changed_ += found;
    }
  });
  before = sum_of_from;
  after = changes() ? checksum({follow != nullptr ? follow : to, from.size()}) : before;
}

void Patch::apply(std::span<std::byte> piece) const {
  if (!changes()) return;
  with_width(width_, [&]<class T>(T) {
    Positions positions;
    const std::byte* steps = steps_.get();
    for (std::size_t first = 0; first < count_; first += tile) {
      std::byte* const values = piece.data() + first * sizeof(T);
      const Byte* const words = marks() + first / 8;
      const std::size_t found =
          kernels().locate(words, std::min(tile, count_ - first), positions.data());
      for (std::size_t i = 0; i < found; ++i) {
        write_at(values, positions[i],
                 take_step(detail::read<T>(values, positions[i]), detail::read<T>(steps, i)));
      }
      steps += found * sizeof(T);
    }
  });
}

std::size_t Patch::write(std::byte* to, std::span<const std::byte> old) {
  const bool ranked = !old.empty() && changed_ <= count_ / 8;
  lossless::Writer out({to, patch_bound(count_ * width_)});
  out.write_value(before);
  out.write_value(!changes() ? Changes::none : ranked ? Changes::ranked : Changes::marked);
  if (!changes()) return out.used();
  out.write_value(after);
  if (ranked) write_ranks(old, width_, marks(), out);
  std::size_t size = out.used();
  if (!ranked) size += lossless::compress(mask(), Content::of(DType::byte), to + size);

  // The padding repeats a step, so that it brings no new symbol.
  const std::span<std::byte> padded = steps();
  for (std::size_t i = changed_ * width_; i < padded.size(); ++i) padded[i] = padded[i - width_];
  const Content integers{Content::Kind::integers, static_cast<std::uint8_t>(width_)};
  return size + lossless::compress(padded, integers, to + size);
}

void Patch::read(lossless::Reader& in, const Piece& piece,
                 const std::function<std::span<const std::byte>()>& old) {
  width_ = bytes_of(piece.dtype);
  count_ = piece.bytes / width_;
  changed_ = 0;
  after = before = in.read<Checksum>();
  const auto kind = in.read<Changes>();
  if (kind == Changes::none) return;
  lossless::expect(kind == Changes::marked || (kind == Changes::ranked && old),
                   "a patch is of an unknown kind");
  after = in.read<Checksum>();
  kind == Changes::ranked ? read_ranks(in, old(), width_, marks())
                          : lossless::decompress(in, mask());
  const auto last = detail::read<lossless::Word>(mask_.get(), (count_ - 1) / group);
  lossless::expect(last >> (count_ - 1) % group <= 1, "a change is beyond its piece");
  changed_ = round_up(count_, group) - kernels().count_escapes(marks(), count_, 1);
  lossless::expect(changes(), "a patch lacks its changes");
  lossless::decompress(in, steps());
}

}  // namespace qccl::detail
