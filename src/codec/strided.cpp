#include <algorithm>
#include <array>
#include <cstring>

#include "codec/cpu.hpp"
#include "codec/transpose.hpp"
#include "support/memory.hpp"

namespace qccl::detail::cpu {
namespace {

/// Copies `count` runs. Each side has its own stride.
template <class Size>
void copy_runs(const std::byte* from, std::int64_t from_stride, std::byte* to,
               std::int64_t to_stride, std::int64_t count, Size run) {
  for (std::int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_stride, from + i * from_stride, run);
  }
}

/// With the size known, the copy of a single element is one load and one store.
void copy_row(const std::byte* from, std::int64_t from_stride, std::byte* to,
              std::int64_t to_stride, std::int64_t count, std::size_t run) {
  const auto copy = [&](auto size) { copy_runs(from, from_stride, to, to_stride, count, size); };
  switch (run) {
    case 1:
      return copy(std::integral_constant<std::size_t, 1>{});
    case 2:
      return copy(std::integral_constant<std::size_t, 2>{});
    case 4:
      return copy(std::integral_constant<std::size_t, 4>{});
    case 8:
      return copy(std::integral_constant<std::size_t, 8>{});
    default:
      return copy(run);
  }
}

/// Runs in rows and columns, with the strides from one column and from one row to the next.
struct Grid {
  std::byte* data;
  std::int64_t across;
  std::int64_t down;

  [[nodiscard]] Grid transposed() const { return {data, down, across}; }
};

void copy_grid(Grid from, Grid to, std::int64_t rows, std::int64_t columns, std::size_t run) {
  const auto size = static_cast<std::int64_t>(run);
  if (transposes(run, rows, columns)) {
    if (from.across == size && to.down == size) {
      return transpose(run, {from.data, from.down}, {to.data, to.across}, rows, columns);
    }
    if (from.down == size && to.across == size) {
      return transpose(run, {from.data, from.across}, {to.data, to.down}, columns, rows);
    }
  }
  if (rows > columns) return copy_grid(from.transposed(), to.transposed(), columns, rows, run);
  // A strip's cache lines stay in L1 from one row to the next.
  constexpr std::int64_t strip = 64;
  for (std::int64_t column = 0; column < columns; column += strip) {
    for (std::int64_t row = 0; row < rows; ++row) {
      copy_row(from.data + row * from.down + column * from.across, from.across,
               to.data + row * to.down + column * to.across, to.across,
               std::min(strip, columns - column), run);
    }
  }
}

/// A run of a view, which moves along the innermost dimension first.
class Cursor {
 public:
  Cursor(const Strided& view, std::size_t runs_before) : view_(view) {
    auto rest = static_cast<std::int64_t>(runs_before);
    for (int dim = 0; dim < view.dims; ++dim) {
      index_[dim] = rest % view.shape[dim];
      offset_ += index_[dim] * view.strides[dim];
      rest /= view.shape[dim];
    }
  }

  [[nodiscard]] std::byte* run() const { return view_.data + offset_; }
  [[nodiscard]] std::int64_t left_in_row() const {
    return view_.dims == 0 ? 1 : view_.shape[0] - index_[0];
  }

  /// Moves by at most left_in_row().
  void advance(std::int64_t runs) {
    for (int dim = 0; dim < view_.dims; ++dim, runs = 1) {
      index_[dim] += runs;
      offset_ += runs * view_.strides[dim];
      if (index_[dim] < view_.shape[dim]) return;
      offset_ -= index_[dim] * view_.strides[dim];
      index_[dim] = 0;
    }
  }

 private:
  const Strided& view_;
  std::array<std::int64_t, max_dims> index_{};
  std::int64_t offset_ = 0;
};

/// Calls visit(address in the view, bytes before it in the range, runs, bytes of each) for each
/// stretch of the range: a part of a run, or whole runs along the innermost dimension.
template <class Visit>
void walk(const Strided& view, std::size_t first, std::size_t bytes, const Visit& visit) {
  if (bytes == 0) return;
  Cursor cursor(view, first / view.run);
  std::size_t skip = first % view.run;
  for (std::size_t done = 0; done < bytes; skip = 0) {
    const std::size_t size = std::min(view.run - skip, bytes - done);
    const auto fit = static_cast<std::int64_t>((bytes - done) / size);
    const std::int64_t runs = size == view.run ? std::min(cursor.left_in_row(), fit) : 1;
    visit(cursor.run() + skip, done, runs, size);
    cursor.advance(runs);
    done += static_cast<std::size_t>(runs) * size;
  }
}

/// Copies between bytes [first, first + bytes) of a view and contiguous memory.
class Copy {
 public:
  enum class Way : bool { gather, scatter };

  Copy(Way way, const Strided& view, std::size_t first, std::byte* flat)
      : way_(way), view_(view), tiling_(view), first_(first), flat_(flat) {}

  void run(std::size_t bytes) const {
    const std::size_t end = first_ + bytes;
    const std::size_t matrix = row_bytes() * static_cast<std::size_t>(view_.shape[tiling_.dim]);
    if (tiling_.dim == 0 || std::min(matrix, bytes) < least_tiled * view_.run) {
      return copy_rows(first_, bytes, 1);
    }
    for (std::size_t at = first_; at < end;) {
      const std::size_t stop = std::min(end, at - at % matrix + matrix);
      copy_in_matrix(at, stop);
      at = stop;
    }
  }

 private:
  /// Fewer runs than this do not repay working out their tiles.
  static constexpr std::size_t least_tiled = 128;

  [[nodiscard]] std::size_t row_bytes() const { return tiling_.columns * view_.run; }

  /// The range starts and ends anywhere in a row. Those two places cut the columns into three
  /// bands, and in each band it covers a rectangle.
  void copy_in_matrix(std::size_t first, std::size_t end) const {
    const std::size_t row = row_bytes();
    const std::size_t head = first % row;
    const std::size_t tail = end % row;
    const std::array<std::size_t, 4> cuts{0, std::min(head, tail), std::max(head, tail), row};
    for (std::size_t band = 0; band < 3; ++band) {
      const std::size_t corner = first - head + cuts[band] + (cuts[band] < head ? row : 0);
      if (corner >= end) continue;
      copy_rows(corner, cuts[band + 1] - cuts[band], ceil_div(end - corner, row));
    }
  }

  /// Copies a range, and the same range of the following rows if `rows` is more than 1.
  void copy_rows(std::size_t first, std::size_t bytes, std::size_t rows) const {
    walk(view_, first, bytes, [&](std::byte* at, std::size_t done, auto runs, std::size_t size) {
      Grid from{at, view_.strides[0], view_.strides[tiling_.dim]};
      Grid to{flat_ + (first - first_) + done, static_cast<std::int64_t>(size),
              static_cast<std::int64_t>(row_bytes())};
      if (way_ == Way::scatter) std::swap(from, to);
      if (rows == 1) return copy_row(from.data, from.across, to.data, to.across, runs, size);
      copy_grid(from, to, static_cast<std::int64_t>(rows), runs, size);
    });
  }

  Way way_;
  const Strided& view_;
  Tiling tiling_;
  std::size_t first_;
  std::byte* flat_;
};

}  // namespace

void gather(const Strided& from, std::size_t first, std::size_t bytes, std::byte* to) {
  Copy(Copy::Way::gather, from, first, to).run(bytes);
}

void scatter(const std::byte* from, const Strided& to, std::size_t first, std::size_t bytes) {
  Copy(Copy::Way::scatter, to, first, const_cast<std::byte*>(from)).run(bytes);
}

}  // namespace qccl::detail::cpu
