#include "lossless/plane.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "lossless/cascade.hpp"

namespace qccl::detail::lossless {
namespace {

/// A plane is a series of steps. Each starts with a byte that holds its kind and a number of bits.
enum class Step : Byte { stored, constant, level, sparse, low_bits };

constexpr Byte tag_of(Step step, std::size_t bits = 0) {
  return static_cast<Byte>(static_cast<std::size_t>(step) << 4 | bits);
}

/// Bounds a decoder's time and its stack.
constexpr std::size_t most_steps = 24;
/// A shorter plane has no sparse step, so a chain of them ends.
constexpr std::size_t least_sparse = 256;

/// Writes a level, and returns how many bytes are left for later steps.
std::size_t write_level(Byte* plane, std::size_t count, const Level& level, Byte* spare,
                        Writer& out) {
  const std::size_t start = out.used();
  const std::size_t bytes = word_bytes(count, level.bits);
  const bool sparse = spare != nullptr && level.bits == 1 && count >= least_sparse;
  out.write(tag_of(sparse ? Step::sparse : Step::level, level.bits));
  out.write(level.symbols.data(), level.size());
  Byte* const codes = sparse ? spare : out.take(bytes);
  if (codes == nullptr) return 0;
  const std::size_t escapes = kernels().select(plane, count, level, codes);
  if (level.bits == 1 && escapes == 0) {
    out.rewind(start);
    out.write(tag_of(Step::constant));
    out.write(level.symbols[0]);
  } else if (sparse) {
    write_plane(codes, bytes, spare + bytes + plane_padding, out);
  }
  return escapes;
}

/// Whether the last group has codes other than 0 beyond the plane's end.
bool is_padded(const Byte* codes, std::size_t count, std::size_t bits) {
  Word coded = ~Word{0} >> (group - 1 - (count - 1) % group);
  for (std::size_t bit = 1; bit <= bits; ++bit) {
    Word word;
    std::memcpy(&word, codes + word_bytes(count, bits) - bit * sizeof word, sizeof word);
    coded |= word;
  }
  return coded == ~Word{0};
}

/// `spare` is null after a plane's first step.
const Byte* read_steps(Reader& in, std::size_t count, Byte* room, Byte* spare, std::size_t steps) {
  if (count == 0) return room;
  expect(steps < most_steps, "a plane has too many steps");
  const auto read_rest = [&](std::size_t size) {
    Byte* const end = room + (count - size);
    const Byte* const rest = read_steps(in, size, end, nullptr, steps + 1);
    if (rest != end) std::memcpy(end, rest, size);
  };
  const auto merge = [&](const Byte* codes, const Level& level) {
    const std::size_t escapes = kernels().count_escapes(codes, count, level.bits);
    expect(is_padded(codes, count, level.bits), "a byte beyond a plane escapes");
    read_rest(escapes);
    kernels().merge(codes, level, escapes, room, count);
  };

  const Byte tag = in.read();
  const std::size_t bits = tag % 16;
  if (tag == tag_of(Step::stored)) return in.take(count);
  if (tag == tag_of(Step::constant)) {
    std::memset(room, in.read(), count);
  } else if (tag == tag_of(Step::level, bits) && bits >= 1 && bits <= Level::most_bits) {
    Level level{bits};
    std::copy_n(in.take(level.size()), level.size(), level.symbols.begin());
    merge(in.take(word_bytes(count, bits)), level);
  } else if (tag == tag_of(Step::sparse, 1) && spare != nullptr && count >= least_sparse) {
    const Level level{1, {in.read()}};
    const std::size_t bytes = word_bytes(count, 1);
    merge(read_plane(in, bytes, spare, spare + bytes + plane_padding), level);
  } else {
    expect(tag == tag_of(Step::low_bits, bits) && bits >= 1 && bits < 8, "a step is unknown");
    const Byte* const words = in.take(word_bytes(count, bits));
    read_rest(count);
    kernels().shift_in(words, bits, room, count);
  }
  return room;
}

}  // namespace

void write_plane(Byte* plane, std::size_t count, Byte* spare, Writer& out) {
  // The second cascade is for what was too rare to show in the first one's sample.
  constexpr std::size_t cascades = 2;
  static_assert(cascades * (1 + Cascade::most_levels) < most_steps);
  const std::size_t start = out.used();
  // Bytes that add little to the plane's size are not worth the time.
  for (std::size_t i = 0; i < cascades && 24 * count > out.used() - start; ++i) {
    const Cascade cascade = choose_cascade(plane, count);
    if (cascade.levels().empty()) break;
    if (cascade.low_bits > 0) {
      out.write(tag_of(Step::low_bits, cascade.low_bits));
      Byte* const words = out.take(word_bytes(count, cascade.low_bits));
      if (words == nullptr) return;
      kernels().shift_out(plane, count, cascade.low_bits, words);
      spare = nullptr;
    }
    for (const Level& level : cascade.levels()) {
      if (count > 0) count = write_level(plane, count, level, std::exchange(spare, nullptr), out);
    }
  }
  if (count == 0) return;
  if (Byte* const to = start_stored_plane(count, out)) std::memcpy(to, plane, count);
}

Byte* start_stored_plane(std::size_t count, Writer& out) {
  out.write(tag_of(Step::stored));
  return out.take(count);
}

const Byte* read_plane(Reader& in, std::size_t count, Byte* room, Byte* spare) {
  return read_steps(in, count, room, spare, 0);
}

}  // namespace qccl::detail::lossless
