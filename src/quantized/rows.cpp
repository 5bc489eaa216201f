#include "quantized/rows.hpp"

#include <algorithm>
#include <numeric>

#include "support/text.hpp"

namespace qccl::detail {
namespace {

TensorView like(const TensorView& view, std::int64_t offset, Dims shape, Dims strides) {
  std::byte* const data = static_cast<std::byte*>(view.data()) +
                          offset * static_cast<std::int64_t>(bits_of(view.dtype())) / 8;
  return view.writable()
             ? TensorView(static_cast<void*>(data), view.dtype(), shape, strides, view.device())
             : TensorView(static_cast<const void*>(data), view.dtype(), shape, strides,
                          view.device());
}

/// Indices [first, first + count) of one axis.
TensorView narrow(const TensorView& view, std::size_t axis, std::size_t first, std::size_t count) {
  std::array<std::int64_t, max_dims> sizes{};
  std::ranges::copy(view.shape(), sizes.begin());
  sizes[axis] = static_cast<std::int64_t>(count);
  const bool empty = count == 0 || view.count() == 0;
  return like(view, empty ? 0 : static_cast<std::int64_t>(first) * view.strides()[axis],
              {sizes.data(), view.shape().size()}, view.strides());
}

/// Elements [first, first + count) in row-major order.
TensorView range_of(const TensorView& parameter, std::size_t first, std::size_t count) {
  if (parameter.contiguous() || count == 0) {
    return like(parameter, count == 0 ? 0 : static_cast<std::int64_t>(first),
                {static_cast<std::int64_t>(count)}, {});
  }
  std::size_t axis = 0;
  while (parameter.shape()[axis] == 1) ++axis;
  const std::size_t inner = parameter.count() / static_cast<std::size_t>(parameter.shape()[axis]);
  if (first % inner != 0 || count % inner != 0) {
    reject("strided scales or zero points must have the rows along their first axis, to be cut");
  }
  return narrow(parameter, axis, first / inner, count / inner);
}

}  // namespace

std::size_t row_unit(const Layout& layout) {
  const std::size_t row = with_rows(layout, 1).count();
  const auto block = static_cast<std::size_t>(layout.block);
  std::size_t unit = 1;
  if (layout.has_block_shape()) unit = static_cast<std::size_t>(layout.block_sizes[0]);
  if (block != 0) unit = block / std::gcd(block, row);
  return bits_of(layout.dtype) == 4 && unit % 2 != 0 && row % 2 != 0 ? 2 * unit : unit;
}

QuantizedView rows_of(const QuantizedView& view, const Layout& layout, std::size_t first,
                      std::size_t count) {
  QuantizedView rows = view;
  rows.data = narrow(view.data, 0, first, count);
  if (rows_share_parameters(layout)) return rows;
  const std::size_t before = with_rows(layout, first).groups();
  const std::size_t groups = with_rows(layout, count).groups();
  rows.scale = range_of(view.scale, before, groups);
  if (layout.zero_point) rows.zero_point = range_of(view.zero_point, before, groups);
  return rows;
}

}  // namespace qccl::detail
