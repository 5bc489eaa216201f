#include "tensor/order.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "support/hash.hpp"

namespace qccl::detail {

MemoryOrder::MemoryOrder(const TensorView& view) {
  std::iota(dims_.begin(), dims_.end(), 0);
  if (view.contiguous()) return;
  // The stride of a dimension of size 1 means nothing, so those stay where they are.
  const auto moves = [&](std::size_t place) { return view.shape()[dims_[place]] > 1; };
  const auto stride = [&](std::size_t place) { return std::abs(view.strides()[dims_[place]]); };
  for (std::size_t place = 0; place < view.shape().size(); ++place) {
    for (std::size_t later = place + 1; later < view.shape().size(); ++later) {
      if (moves(place) && moves(later) && stride(later) > stride(place)) {
        std::swap(dims_[place], dims_[later]);
      }
    }
  }
}

bool MemoryOrder::row_major() const { return std::ranges::is_sorted(dims_); }

TensorView MemoryOrder::apply(const TensorView& view) const {
  if (row_major()) return view;
  const std::size_t dims = view.shape().size();
  std::array<std::int64_t, max_dims> shape{};
  std::array<std::int64_t, max_dims> strides{};
  for (std::size_t place = 0; place < dims; ++place) {
    shape[place] = view.shape()[dims_[place]];
    strides[place] = view.strides()[dims_[place]];
  }
  const auto view_of = [&](auto* data) {
    return TensorView(data, view.dtype(), Dims(shape.data(), dims), Dims(strides.data(), dims),
                      view.device());
  };
  return view.writable() ? view_of(view.data()) : view_of(static_cast<const void*>(view.data()));
}

std::uint64_t hash_memory_orders(std::span<const TensorView> views) {
  std::uint64_t hash = 0;
  std::size_t position = 0;
  for (const TensorView& view : views) {
    position += view.count();
    if (view.contiguous()) continue;
    const MemoryOrder order(view);
    if (order.row_major()) continue;
    hash = mix(hash + position);
    for (std::size_t place = 0; place < view.shape().size(); ++place) {
      const auto size = static_cast<std::uint64_t>(view.shape()[order[place]]);
      hash = mix(hash + size * max_dims + order[place]);
    }
  }
  return hash;
}

}  // namespace qccl::detail
