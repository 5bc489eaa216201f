#include "tensor/aliasing.hpp"

#include <algorithm>

#include "support/text.hpp"
#include "tensor/check.hpp"
#include "tensor/strided.hpp"

namespace qccl::detail {
namespace {

/// Whether `part` is the bytes of `whole` from `offset` on, in the same order.
bool is_slice(const Strided& whole, std::size_t offset, const Strided& part) {
  const std::size_t within = offset % whole.run;
  if (part.dims == 0 ? within + part.run > whole.run : within != 0 || part.run != whole.run) {
    return false;
  }
  auto index = static_cast<std::int64_t>(offset / whole.run);
  auto distance = static_cast<std::int64_t>(within);
  for (int d = 0; d < whole.dims; ++d) {
    const std::int64_t first = index % whole.shape[d];
    if (d < part.dims) {
      const bool fits = d + 1 == part.dims ? first + part.shape[d] <= whole.shape[d]
                                           : first == 0 && part.shape[d] == whole.shape[d];
      if (!fits || part.strides[d] != whole.strides[d]) return false;
    }
    distance += first * whole.strides[d];
    index /= whole.shape[d];
  }
  return index == 0 && part.dims <= whole.dims && whole.data + distance == part.data;
}

bool same_positions(const TensorView& a, std::size_t at_a, const TensorView& b, std::size_t at_b) {
  if (a.contiguous() && b.contiguous()) {
    return reinterpret_cast<std::uintptr_t>(a.data()) - at_a ==
           reinterpret_cast<std::uintptr_t>(b.data()) - at_b;
  }
  return (at_a <= at_b && is_slice(strided(a), at_b - at_a, strided(b))) ||
         (at_b <= at_a && is_slice(strided(b), at_a - at_b, strided(a)));
}

}  // namespace

void Aliasing::add(const TensorView& view, std::size_t position, bool output) {
  if (view.count() == 0) return;
  auto low = reinterpret_cast<std::intptr_t>(view.data());
  auto high = low;
  if (view.contiguous()) {
    high += static_cast<std::intptr_t>(view.bytes());
  } else {
    const Strided loops = strided(view);
    high += static_cast<std::intptr_t>(loops.run);
    for (int d = 0; d < loops.dims; ++d) {
      (loops.strides[d] < 0 ? low : high) += loops.strides[d] * (loops.shape[d] - 1);
    }
  }
  entries_.push_back({low, high, &view, position, output});
}

bool Aliasing::check() {
  std::sort(entries_.begin(), entries_.end(),
            [](const Entry& a, const Entry& b) { return a.low < b.low; });
  bool in_place = false;
  for (auto a = entries_.begin(); a != entries_.end(); ++a) {
    for (auto b = a + 1; b != entries_.end() && b->low < a->high; ++b) {
      if (!a->output && !b->output) continue;
      const bool both_outputs = a->output && b->output;
      if (!both_outputs && same_positions(*a->view, a->position, *b->view, b->position)) {
        in_place = true;
      } else if (overlap(*a->view, *b->view)) {
        reject(both_outputs ? "the output overlaps itself: two of its tensors share memory"
                            : "the output overlaps the input, but not as an in-place call does");
      }
    }
  }
  return in_place;
}

}  // namespace qccl::detail
