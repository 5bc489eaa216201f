#pragma once

#include "cuda/codec/ragged.hpp"

// Which elements a thread takes, and how it moves them between memory and registers.
namespace qccl::detail::gpu {

/// A thread's elements: `piece_count` pieces of `piece_size` consecutive ones, `stride` apart.
template <int piece_size, int piece_count>
struct Slice {
  static constexpr int piece = piece_size;
  static constexpr int size = piece_size * piece_count;

  QCCL_KERNEL unsigned offset(int k) const { return k / piece * stride + k % piece; }
  QCCL_KERNEL std::size_t index(int k) const { return first + offset(k); }
  /// Elements k to k + 3.
  QCCL_KERNEL Slice<4, 1> quad(int k) const { return {index(k), 0}; }

  std::size_t first;
  unsigned stride;
};

/// The 2^shift values that a few neighbouring lanes share: in a lossy format, a block. The lanes
/// take its pieces in turn, so each of their accesses covers consecutive bytes, and yet a lane
/// needs one header for all its values.
struct Span {
  QCCL_KERNEL Span(Thread thread, unsigned shift)
      : lanes(1U << (shift - lane_shift)),
        lane(static_cast<unsigned>(thread.index) & (lanes - 1)),
        first((thread.index - lane) * lane_values) {}

  QCCL_KERNEL unsigned size() const { return lanes * lane_values; }

  template <int piece>
  QCCL_KERNEL Slice<piece, lane_values / piece> slice() const {
    return {first + lane * piece, lanes * piece};
  }

  unsigned lanes;
  unsigned lane;
  std::size_t first;
};

/// A slice of an array whose elements have `width` bits, as it is in memory.
template <int width, class S>
class Packed {
  /// The elements of one load or store, and its bytes and words.
  static constexpr int reach = std::min(S::piece, vector_bytes * 8 / width);
  static constexpr int bytes = (reach * width + 7) / 8;
  static constexpr int span = (bytes + 3) / 4;
  static constexpr int accesses = S::size / reach;
  /// A quad of 1-bit elements shares its byte with another, so it can be loaded but not stored.
  static constexpr bool shares_bytes = reach * width < 8;

 public:
  /// Each access is one byte, so any address is aligned for it.
  static constexpr bool bytewise = bytes == 1;

  /// The array is aligned to vector_bytes and holds the whole slice.
  QCCL_KERNEL void load(S slice, const std::byte* array) {
    QCCL_UNROLLED
    for (int i = 0; i < accesses; ++i) gpu::load<bytes>(array + at(slice, i), &words[i * span]);
    drop_earlier_elements(slice);
  }

  QCCL_KERNEL void store(S slice, std::byte* array) const {
    static_assert(!shares_bytes);
    QCCL_UNROLLED
    for (int i = 0; i < accesses; ++i) gpu::store<bytes>(&words[i * span], array + at(slice, i));
  }

  /// The array has `count` elements and any alignment. Those past its end read as zeros.
  QCCL_KERNEL void load(S slice, const std::byte* array, std::size_t count) {
    if (fits(slice, array, count)) [[likely]]
      return load(slice, array);
    QCCL_UNROLLED
    for (int i = 0; i < accesses; ++i) {
      const auto part =
          std::bit_cast<Quad>(load_ragged(array + at(slice, i), held(slice, i, count)));
      QCCL_UNROLLED
      for (int k = 0; k < span; ++k) words[i * span + k] = part[k];
    }
    drop_earlier_elements(slice);
  }

  QCCL_KERNEL void store(S slice, std::byte* array, std::size_t count) const {
    if (fits(slice, array, count)) [[likely]]
      return store(slice, array);
    QCCL_UNROLLED
    for (int i = 0; i < accesses; ++i) {
      Quad part{};
      QCCL_UNROLLED
      for (int k = 0; k < span; ++k) part[k] = words[i * span + k];
      store_ragged(std::bit_cast<Vector>(part), array + at(slice, i), held(slice, i, count));
    }
  }

  /// Elements k to k + 3, of at most 8 bits each, in the low bits.
  QCCL_KERNEL Word quad(int k) const { return words[word_of(k)] >> bit_of(k); }

  /// Set them in order.
  QCCL_KERNEL void set_quad(int k, Word quad) {
    Word& word = words[word_of(k)];
    word = bit_of(k) == 0 ? quad : (word & ((1U << bit_of(k)) - 1)) | quad << bit_of(k);
  }

  std::array<Word, accesses * span> words;

 private:
  using Quad = std::array<Word, 4>;

  QCCL_KERNEL void drop_earlier_elements([[maybe_unused]] S slice) {
    if constexpr (shares_bytes) {
      QCCL_UNROLLED
      for (int i = 0; i < accesses; ++i) words[i] >>= slice.index(i * reach) * width % 8;
    }
  }

  QCCL_KERNEL static int word_of(int k) { return k / reach * span + k % reach * width / 32; }
  QCCL_KERNEL static int bit_of(int k) { return k % reach * width % 32; }

  template <class Count>
  QCCL_KERNEL static Count bytes_in(Count elements) {
    if constexpr (width < 8) return elements / (8 / width);
    return elements * (width / 8);
  }

  QCCL_KERNEL static std::size_t at(S slice, int i) {
    return bytes_in(slice.first) + bytes_in(slice.offset(i * reach));
  }

  QCCL_KERNEL static bool fits(S slice, const std::byte* array, std::size_t count) {
    return is_aligned(array, bytes) && slice.index(S::size - 1) < count;
  }

  /// How many bytes of an access are in the array.
  QCCL_KERNEL static int held(S slice, int i, std::size_t count) {
    const auto left = static_cast<std::int64_t>(count - slice.index(i * reach));
    return ((left < 0 ? 0 : left < reach ? static_cast<int>(left) : reach) * width + 7) / 8;
  }
};

/// Calls `update(k, part)` for each `step` elements of `x`, as a loop. That keeps rare paths small.
/// Registers cannot be indexed at run time, so the elements rotate through the first places.
template <std::size_t step, class T, std::size_t size, class Update>
QCCL_KERNEL void update_in_loop(std::array<T, size>& x, const Update& update) {
  QCCL_ROLLED
  for (int k = 0; k < static_cast<int>(size); k += step) {
    std::array<T, step> part;
    QCCL_UNROLLED
    for (std::size_t i = 0; i < step; ++i) part[i] = x[i];
    update(k, part);
    QCCL_UNROLLED
    for (std::size_t i = 0; i < size; ++i) {
      x[i] = i + step < size ? x[i + step] : part[i + step - size];
    }
  }
}

}  // namespace qccl::detail::gpu
