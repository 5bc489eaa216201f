#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "qccl/device.hpp"
#include "qccl/dtype.hpp"

namespace qccl {

/// The most dimensions that a tensor may have.
inline constexpr std::size_t max_dims = 16;

/// A shape or its strides, as an argument: a braced list or any contiguous range of int64.
class Dims : public std::span<const std::int64_t> {
 public:
  using span::span;
  Dims(span dims) : span(dims) {}
  Dims(std::initializer_list<std::int64_t> dims) : span(dims.begin(), dims.size()) {}
};

/// DLPack's `DLTensor`, known by its members so that users need not have that header.
template <class T>
concept DLPackTensor = requires(const T& tensor) {
  tensor.dtype.lanes;
  tensor.device.device_type;
  tensor.byte_offset;
};

/// Memory that the caller owns, seen as a tensor. Elements count in row-major order of the shape,
/// whatever the strides. A view of const memory can only be an input.
///
/// Making a view never throws: a bad one fails the call that it is passed to, so that the other
/// ranks hear of it.
class TensorView {
 public:
  /// No elements, as for an argument that this rank does not use.
  TensorView() = default;

  /// Strides are in elements and may be negative. Without them the tensor is contiguous.
  TensorView(const void* data, DType dtype, Dims shape, Dims strides = {},
             Device device = Device::cpu) noexcept;
  TensorView(void* data, DType dtype, Dims shape, Dims strides = {},
             Device device = Device::cpu) noexcept;

  template <Element T>
  TensorView(T* data, Dims shape, Dims strides = {}, Device device = Device::cpu) noexcept
      : TensorView(data, dtype_of<T>(), shape, strides, device) {}

  /// One value.
  template <Element T>
  TensorView(T& value) noexcept : TensorView(&value, Dims{}) {}

  /// A span, vector or array.
  template <std::ranges::contiguous_range R>
    requires std::ranges::borrowed_range<R> && Element<std::ranges::range_value_t<R>>
  TensorView(R&& range) noexcept
      : TensorView(std::ranges::data(range), {std::ranges::ssize(range)}) {}

  template <DLPackTensor T>
  TensorView(const T& tensor) noexcept
      : TensorView(
            static_cast<std::byte*>(tensor.data) + tensor.byte_offset, DType::byte,
            Dims(tensor.shape, static_cast<std::size_t>(tensor.ndim)),
            Dims(tensor.strides, tensor.strides ? static_cast<std::size_t>(tensor.ndim) : 0)) {
    adopt_dlpack(tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes,
                 tensor.device.device_type);
  }

  /// A view that no call accepts, for a rank that has found a fault of its own and must still tell
  /// the others. `defect` outlives the call, and continues "the input ...".
  static TensorView rejected(const char* defect) noexcept {
    TensorView view;
    view.defect_ = defect;
    return view;
  }

  /// The element whose indices are all zero.
  void* data() const { return data_; }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  std::span<const std::int64_t> shape() const { return {shape_.data(), dims_}; }
  std::span<const std::int64_t> strides() const { return {strides_.data(), dims_}; }
  std::size_t count() const { return count_; }
  std::size_t bytes() const { return bytes_of(dtype_, count_); }
  bool contiguous() const { return contiguous_; }
  bool writable() const { return writable_; }
  /// Why no call accepts this view, or null.
  const char* defect() const { return defect_; }

 private:
  void adopt_dlpack(int code, int bits, int lanes, int device_type) noexcept;

  void* data_ = nullptr;
  const char* defect_ = nullptr;
  std::size_t count_ = 0;
  DType dtype_ = DType::byte;
  Device device_ = Device::cpu;
  std::uint8_t dims_ = 1;
  bool contiguous_ = true;
  bool writable_ = true;
  std::array<std::int64_t, max_dims> shape_{};
  std::array<std::int64_t, max_dims> strides_{};
};

/// Throws ArgumentError, calling the view `name`, if it cannot be read.
void check_readable(const TensorView& view, std::string_view name);

/// As check_readable, and also if the view is const or overlaps itself.
void check_writable(const TensorView& view, std::string_view name);

/// Whether two views share a byte. Views that only interleave, as two columns do, share none.
bool overlap(const TensorView& a, const TensorView& b);

/// The most tensors that a list may have.
inline constexpr std::size_t max_tensors = std::size_t{1} << 20;

/// An argument that is one view or a list of them. Like a span, it does not own a list.
template <class View>
class OneOrMany {
 public:
  OneOrMany() = default;

  template <std::convertible_to<View> T>
  OneOrMany(T&& one) : one_(std::forward<T>(one)), single_(true) {}

  template <std::ranges::contiguous_range R>
    requires std::same_as<std::ranges::range_value_t<R>, View>
  OneOrMany(const R& many) : many_(many) {}

  std::span<const View> views() const { return single_ ? std::span(&one_, 1) : many_; }

 private:
  View one_;
  std::span<const View> many_;
  bool single_ = false;
};

/// A tensor, or a list of tensors of one dtype that counts as their elements laid end to end.
using Tensors = OneOrMany<TensorView>;

}  // namespace qccl
