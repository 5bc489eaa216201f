#include "codec/transpose.hpp"

#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/transpose.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <array>

#include "codec/elements-inl.hpp"

// A transposition goes tile by tile through a buffer in L1, so that memory is read and written in
// whole cache lines. Going straight from one side to the other would use each line a few bytes at a
// time, and lines that are a power of two apart evict each other long before they are used up.

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {
namespace {

template <class T>
class Transposer {
 public:
  static void run(Matrix<const std::byte> from, Matrix<std::byte> to, std::int64_t rows,
                  std::int64_t columns) {
    alignas(cache_line) std::array<std::byte, side * side * size> buffer;
    const Matrix<std::byte> between{buffer.data(), side * size};
    // Each tile is followed by its neighbour along the longer side, whose lines it prefetches.
    const bool down = rows > columns;
    const Part ahead = down ? Part{side, 0} : Part{0, side};
    for (std::int64_t outer = 0; outer < std::min(rows, columns); outer += side) {
      for (std::int64_t inner = 0; inner < std::max(rows, columns); inner += side) {
        // A last tile that is less than a vector goes back over its neighbour.
        const std::int64_t row = std::min(down ? inner : outer, rows - width);
        const std::int64_t column = std::min(down ? outer : inner, columns - width);
        const Part tile{std::min(side, rows - row), std::min(side, columns - column)};
        read(at(from, row, column), tile, offset(from, ahead.rows, ahead.columns), between);
        write(between, tile, offset(to, ahead.columns, ahead.rows), at(to, column, row));
      }
    }
  }

 private:
  using Tag = hn::CappedTag<T, 16 / sizeof(T)>;
  static constexpr std::int64_t size = sizeof(T);
  static constexpr std::int64_t width = hn::MaxLanes(Tag{});
  static constexpr std::int64_t side = size == 8 ? 32 : 64;

  struct Part {
    std::int64_t rows, columns;
  };

  template <class Byte>
  QCCL_INLINE static std::int64_t offset(Matrix<Byte> of, std::int64_t row, std::int64_t column) {
    return row * of.pitch + column * size;
  }

  template <class Byte>
  QCCL_INLINE static Matrix<Byte> at(Matrix<Byte> in, std::int64_t row, std::int64_t column) {
    return {in.data + offset(in, row, column), in.pitch};
  }

  /// What lies `ahead` may be outside the tensor, since a prefetch never faults.
  QCCL_INLINE static void prefetch(const std::byte* row, std::int64_t ahead, std::int64_t count) {
    const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(row) + ahead;
    for (std::uintptr_t line = first & -cache_line; line < first + count * size;
         line += cache_line) {
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);  // NOLINT(*-no-int-to-ptr)
    }
  }

  /// Transposes width x width elements. Each round interleaves the two halves of the rows.
  QCCL_INLINE static void transpose_block(Matrix<const std::byte> from, Matrix<std::byte> to) {
    std::array<hn::Vec<Tag>, width> rows;
    HWY_UNROLL(16)
    for (std::int64_t i = 0; i < width; ++i) rows[i] = load_vector(Tag{}, at(from, i, 0).data);
#if HWY_TARGET != HWY_SCALAR
    HWY_UNROLL(4)
    for (std::int64_t done = 1; done < width; done *= 2) {
      const auto before = rows;
      HWY_UNROLL(8)
      for (std::int64_t i = 0; i < width / 2; ++i) {
        rows[2 * i] = hn::InterleaveLower(Tag{}, before[i], before[i + width / 2]);
        rows[2 * i + 1] = hn::InterleaveUpper(Tag{}, before[i], before[i + width / 2]);
      }
    }
#endif
    HWY_UNROLL(16)
    for (std::int64_t i = 0; i < width; ++i) store_vector(rows[i], at(to, i, 0).data);
  }

  static void read(Matrix<const std::byte> from, Part tile, std::int64_t ahead,
                   Matrix<std::byte> to) {
    for (std::int64_t i = 0; i < tile.rows; i += width) {
      const std::int64_t row = std::min(i, tile.rows - width);
      for (std::int64_t k = 0; k < width; ++k) {
        prefetch(at(from, row + k, 0).data, ahead, tile.columns);
      }
      for (std::int64_t j = 0; j < tile.columns; j += width) {
        const std::int64_t column = std::min(j, tile.columns - width);
        transpose_block(at(from, row, column), at(to, column, row));
      }
    }
  }

  static void write(Matrix<std::byte> from, Part tile, std::int64_t ahead, Matrix<std::byte> to) {
    for (std::int64_t row = 0; row < tile.columns; ++row) {
      prefetch(at(to, row, 0).data, ahead, tile.rows);
      for (std::int64_t j = 0; j < tile.rows; j += width) {
        const std::int64_t column = std::min(j, tile.rows - width);
        store_vector(load_vector(Tag{}, at(from, row, column).data), at(to, row, column).data);
      }
    }
  }
};

}  // namespace

void transpose_elements(std::size_t element, Matrix<const std::byte> from, Matrix<std::byte> to,
                        std::int64_t rows, std::int64_t columns) {
  const auto run = element == 1   ? Transposer<std::uint8_t>::run
                   : element == 2 ? Transposer<std::uint16_t>::run
                   : element == 4 ? Transposer<std::uint32_t>::run
                                  : Transposer<std::uint64_t>::run;
  run(from, to, rows, columns);
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qccl::detail {

HWY_EXPORT(transpose_elements);

void transpose(std::size_t element, Matrix<const std::byte> from, Matrix<std::byte> to,
               std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(transpose_elements)(element, from, to, rows, columns);
}

}  // namespace qccl::detail
#endif
