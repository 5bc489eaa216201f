#include "harness/tensor.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace qccl::conformance {
namespace {

constexpr std::size_t guard_bytes = 128;
constexpr std::byte guard{0xa5};

/// Calls `visit(offset, bytes)` for each run of the views' memory, in the order of their elements.
template <class Visit>
void walk(const std::vector<TensorView>& views, const std::byte* base, Visit visit) {
  for (const TensorView& view : views) {
    if (view.count() == 0) continue;
    std::int64_t at = static_cast<const std::byte*>(view.data()) - base;
    if (view.contiguous()) {
      visit(at, view.bytes());
      continue;
    }
    const auto element = static_cast<std::int64_t>(bytes_of(view.dtype()));
    Shape index(view.shape().size());
    for (std::size_t i = 0; i < view.count(); ++i) {
      visit(at, static_cast<std::size_t>(element));
      for (std::size_t d = index.size(); d-- > 0;) {
        at += view.strides()[d] * element;
        if (++index[d] < view.shape()[d]) break;
        at -= std::exchange(index[d], 0) * view.strides()[d] * element;
      }
    }
  }
}

}  // namespace

struct Tensor::Piece {
  Shape shape;
  Shape strides;
};

struct Tensor::Storage {
  Memory& memory;
  std::size_t bytes;
  std::shared_ptr<std::byte> data;
  /// What is not a guard.
  std::vector<TensorView> views;

  Bytes download() const {
    Bytes all(bytes);
    memory.download(data.get(), all);
    return all;
  }
};

const char* to_string(Layout layout) {
  constexpr std::array names{"dense",      "misaligned", "strided", "reversed",
                             "transposed", "list",       "repeated"};
  return names[static_cast<std::size_t>(layout)];
}

std::size_t row_length(std::size_t count) {
  for (std::size_t rows = 2; rows * rows <= count; ++rows) {
    if (count % rows == 0) return count / rows;
  }
  return 1;
}

std::vector<Tensor::Piece> Tensor::pieces_of(std::size_t count, Layout layout) {
  const auto n = static_cast<std::int64_t>(count);
  const auto row = static_cast<std::int64_t>(row_length(count));
  if (layout == Layout::strided) return {{{n}, {3}}};
  if (layout == Layout::reversed) return {{{n}, {-1}}};
  if (layout == Layout::transposed) return {{{n / row, row}, {1, n / row + 1}}};
  if (layout == Layout::repeated) return {{{n / row, row}, {0, 1}}};
  if (layout != Layout::list) return {{{n}, {1}}};

  std::vector<Piece> pieces;
  std::int64_t left = n;
  const auto cut = [&](std::int64_t most, std::int64_t stride) {
    pieces.push_back({{std::min(most, left)}, {stride}});
    left -= pieces.back().shape[0];
  };
  cut(1, 1);
  cut(0, 1);
  cut(n / 3, 1);
  cut(131, 2);
  for (int i = 0; i < 9; ++i) cut(i + 2, 1);
  cut(n / 5, -1);
  cut(left, 1);
  return pieces;
}

Tensor::Tensor(Context& ctx, DType dtype, const std::vector<Piece>& pieces, std::size_t skew)
    : dtype_(dtype) {
  std::vector<std::size_t> starts;
  std::size_t bytes = guard_bytes + skew;
  for (const auto& [shape, strides] : pieces) {
    std::size_t before = 0;
    std::size_t extent = 1;
    for (std::size_t d = 0; d < shape.size(); ++d) {
      const auto reach = std::max<std::size_t>(shape[d], 1) - 1;
      extent += reach * static_cast<std::size_t>(std::abs(strides[d]));
      if (strides[d] < 0) before += reach * static_cast<std::size_t>(-strides[d]);
    }
    starts.push_back(bytes + bytes_of(dtype, before));
    bytes += bytes_of(dtype, extent) + guard_bytes;
  }

  Memory& memory = ctx.memory();
  const auto data = memory.allocate(bytes);
  memory.upload(Bytes(bytes, guard), data.get());
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    views_.emplace_back(static_cast<void*>(data.get() + starts[i]), dtype, pieces[i].shape,
                        pieces[i].strides, memory.device());
  }
  storage_ = std::make_shared<Storage>(Storage{memory, bytes, data, views_});
}

Tensor::Tensor(Context& ctx, DType dtype, std::size_t count, Layout layout)
    : Tensor(ctx, dtype, pieces_of(count, layout), layout == Layout::misaligned ? 1 : 0) {}

Tensor::Tensor(Context& ctx, DType dtype, const Values& values, Layout layout)
    : Tensor(ctx, dtype, values.size(), layout) {
  write(values);
}

Tensor Tensor::shaped(Context& ctx, DType dtype, const Shape& shape, const Shape& strides) {
  Piece piece{shape, strides};
  if (strides.empty()) {
    piece.strides.assign(shape.size(), 1);
    for (std::size_t d = shape.size(); d-- > 1;) piece.strides[d - 1] = piece.strides[d] * shape[d];
  }
  return {ctx, dtype, std::vector{piece}, 0};
}

std::size_t Tensor::count() const {
  std::size_t count = 0;
  for (const TensorView& view : views_) count += view.count();
  return count;
}

TensorView Tensor::moved(const TensorView& view, std::int64_t offset, Dims shape,
                         Dims strides) const {
  void* data = static_cast<std::byte*>(view.data()) + offset * std::int64_t(bytes_of(dtype_));
  return {data, dtype_, shape, strides, view.device()};
}

Tensor Tensor::part(std::size_t first, std::size_t count) const {
  Tensor part = *this;
  for (TensorView& view : part.views_) {
    const std::size_t skipped = std::min(first, view.count());
    const std::size_t taken = std::min(count, view.count() - skipped);
    first -= skipped;
    count -= taken;
    view = moved(view, std::int64_t(skipped) * view.strides()[0], {std::int64_t(taken)},
                 view.strides());
  }
  return part;
}

Tensor Tensor::alias(std::int64_t offset, const Shape& shape, const Shape& strides) const {
  Tensor alias = *this;
  alias.views_ = {moved(view(), offset, shape, strides)};
  return alias;
}

void Tensor::write_bytes(const Bytes& bytes) const {
  Bytes all = storage_->download();
  const std::byte* next = bytes.data();
  walk(views_, storage_->data.get(), [&](std::int64_t at, std::size_t run) {
    std::memcpy(all.data() + at, std::exchange(next, next + run), run);
  });
  storage_->memory.upload(all, storage_->data.get());
}

Bytes Tensor::bytes() const {
  Bytes all = storage_->download();
  Bytes bytes(bytes_of(dtype_, count()));
  std::byte* next = bytes.data();
  walk(views_, storage_->data.get(), [&](std::int64_t at, std::size_t run) {
    std::memcpy(std::exchange(next, next + run), all.data() + at, run);
  });
  walk(storage_->views, storage_->data.get(),
       [&](std::int64_t at, std::size_t run) { std::fill_n(all.data() + at, run, guard); });
  const bool guards_intact =
      all[0] == guard && std::memcmp(all.data(), all.data() + 1, all.size() - 1) == 0;
  EXPECT(guards_intact, "a byte outside the view was written (C7)");
  return bytes;
}

}  // namespace qccl::conformance
