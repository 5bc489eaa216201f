#include <algorithm>
#include <array>
#include <cstring>

#include "codec/cpu.hpp"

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

}  // namespace

void gather(const Strided& from, std::size_t first, std::size_t bytes, std::byte* to) {
  walk(from, first, bytes, [&](std::byte* at, std::size_t done, auto runs, std::size_t size) {
    copy_row(at, from.strides[0], to + done, static_cast<std::int64_t>(size), runs, size);
  });
}

void scatter(const std::byte* from, const Strided& to, std::size_t first, std::size_t bytes) {
  walk(to, first, bytes, [&](std::byte* at, std::size_t done, auto runs, std::size_t size) {
    copy_row(from + done, static_cast<std::int64_t>(size), at, to.strides[0], runs, size);
  });
}

}  // namespace qccl::detail::cpu
