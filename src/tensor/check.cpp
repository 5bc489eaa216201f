#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <numeric>

#include "qccl/tensor.hpp"
#include "support/text.hpp"
#include "tensor/strided.hpp"

namespace qccl {

using namespace detail;

namespace {

std::int64_t floor_div(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

/// The sums of stride * index over loops whose indices are bounded. Two elements coincide exactly
/// when such a sum, over the differences of their indices, falls in a window.
class Lattice {
 public:
  void add(std::int64_t stride, std::int64_t first, std::int64_t last) {
    if (stride == 0) return;
    if (stride < 0) return add(-stride, -last, -first);
    auto* end = loops_.begin() + size_;
    auto* at = std::find_if(loops_.begin(), end, [&](const Loop& l) { return l.stride <= stride; });
    if (at == end || at->stride != stride) {
      std::move_backward(at, end, end + 1);
      *at = {stride, 0, 0};
      ++size_;
    }
    at->first += first;
    at->last += last;
  }

  /// The general question is NP-hard, so a search that runs too long answers yes. Nested or
  /// interleaved loops, which is what slicing and transposing give, take a few steps.
  bool reaches(std::int64_t low, std::int64_t high, std::size_t from = 0) {
    std::int64_t least = 0, most = 0, unit = 0;
    for (std::size_t i = from + 1; i < size_; ++i) {
      least += loops_[i].stride * loops_[i].first;
      most += loops_[i].stride * loops_[i].last;
      unit = std::gcd(unit, loops_[i].stride);
    }
    if (from == size_) return low <= 0 && 0 <= high;
    const Loop& loop = loops_[from];
    unit = std::gcd(unit, loop.stride);
    if (floor_div(high, unit) * unit < low) return false;

    const std::int64_t last = std::min(loop.last, floor_div(high - least, loop.stride));
    for (auto i = std::max(loop.first, -floor_div(most - low, loop.stride)); i <= last; ++i) {
      if (--budget_ < 0 || reaches(low - i * loop.stride, high - i * loop.stride, from + 1)) {
        return true;
      }
    }
    return false;
  }

 private:
  struct Loop {
    std::int64_t stride, first, last;
  };

  std::array<Loop, 2 * max_dims> loops_;  // Widest stride first.
  std::size_t size_ = 0;
  int budget_ = 1 << 22;
};

bool overlaps_itself(const Strided& view) {
  const auto run = static_cast<std::int64_t>(view.run);
  // Of two different index tuples, `d` is the first dimension in which they differ.
  for (int d = 0; d < view.dims; ++d) {
    Lattice differences;
    differences.add(view.strides[d], 1, view.shape[d] - 1);
    for (int later = d + 1; later < view.dims; ++later) {
      differences.add(view.strides[later], 1 - view.shape[later], view.shape[later] - 1);
    }
    if (differences.reaches(1 - run, run - 1)) return true;
  }
  return false;
}

}  // namespace

void check_readable(const TensorView& view, std::string_view name) {
  if (view.defect() != nullptr) reject(name, " ", view.defect());
}

void check_writable(const TensorView& view, std::string_view name) {
  check_readable(view, name);
  if (!view.writable()) reject(name, " is a view of const memory");
  if (!view.contiguous() && overlaps_itself(strided(view))) reject(name, " overlaps itself");
}

bool overlap(const TensorView& a, const TensorView& b) {
  if (a.count() == 0 || b.count() == 0) return false;
  const Strided x = strided(a), y = strided(b);
  Lattice differences;
  for (int d = 0; d < x.dims; ++d) differences.add(x.strides[d], 0, x.shape[d] - 1);
  for (int d = 0; d < y.dims; ++d) differences.add(-y.strides[d], 0, y.shape[d] - 1);
  const auto gap =
      reinterpret_cast<std::intptr_t>(y.data) - reinterpret_cast<std::intptr_t>(x.data);
  return differences.reaches(gap + 1 - static_cast<std::int64_t>(x.run),
                             gap + static_cast<std::int64_t>(y.run) - 1);
}

}  // namespace qccl
