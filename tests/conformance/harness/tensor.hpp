#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "harness/context.hpp"
#include "harness/numbers.hpp"
#include "qccl/tensor.hpp"

namespace qccl::conformance {

using Shape = std::vector<std::int64_t>;

/// Ways to lay a number of elements out in memory.
enum class Layout {
  dense,
  misaligned,  ///< One byte past an aligned address.
  strided,     ///< Every third element.
  reversed,    ///< A stride of -1.
  transposed,  ///< A column-major matrix with padded columns.
  list,        ///< Tensors of odd sizes: dense, empty, strided and reversed.
  repeated,    ///< A matrix whose rows are one row, by a stride of 0. Only an input.
};

const char* to_string(Layout layout);

/// The length of a row in the layouts that are matrices.
std::size_t row_length(std::size_t count);

/// A tensor, or a list, in the context's memory. Guard bytes surround it and fill its gaps, and
/// each read checks them. Copies share the memory.
class Tensor {
 public:
  /// Its elements start as guard bytes too.
  Tensor(Context& ctx, DType dtype, std::size_t count, Layout layout = Layout::dense);
  Tensor(Context& ctx, DType dtype, const Values& values, Layout layout = Layout::dense);
  /// Without strides it is contiguous.
  static Tensor shaped(Context& ctx, DType dtype, const Shape& shape, const Shape& strides = {});

  operator Tensors() const { return views_; }
  const std::vector<TensorView>& views() const { return views_; }
  const TensorView& view() const { return views_.front(); }
  std::size_t count() const;

  /// Some consecutive elements of a layout that is no matrix.
  Tensor part(std::size_t first, std::size_t count) const;
  /// Another view of the memory, which starts `offset` elements after this one.
  Tensor alias(std::int64_t offset, const Shape& shape, const Shape& strides = {}) const;

  void write(const Values& values) const { write_bytes(encode(dtype_, values)); }
  void write_bytes(const Bytes& bytes) const;
  Values values() const { return decode(dtype_, bytes(), count()); }
  Bytes bytes() const;

 private:
  struct Piece;
  struct Storage;

  Tensor(Context& ctx, DType dtype, const std::vector<Piece>& pieces, std::size_t skew);
  static std::vector<Piece> pieces_of(std::size_t count, Layout layout);
  TensorView moved(const TensorView& view, std::int64_t offset, Dims shape, Dims strides) const;

  DType dtype_;
  std::shared_ptr<Storage> storage_;
  std::vector<TensorView> views_;
};

}  // namespace qccl::conformance
