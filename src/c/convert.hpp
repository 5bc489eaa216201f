#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "qccl/delta.hpp"
#include "qccl/format.hpp"
#include "qccl/qccl.h"
#include "qccl/quantized.hpp"
#include "support/text.hpp"

// Between the structs of the C API and the types of the C++ one.
namespace qccl::detail::c {

/// A number that the enum's byte cannot hold becomes one that is no enumerator, and is then refused
/// as any such is.
template <class Enum>
constexpr Enum to_enum(int number) {
  return static_cast<Enum>(std::min(static_cast<unsigned>(number), 255U));
}

/// Throws ArgumentError if it has elements and no address.
template <class T>
std::span<T> array_of(T* first, std::size_t count, std::string_view name) {
  if (first == nullptr && count > 0) reject(name, " is null, but its length is ", count);
  return {first, count};
}

inline std::span<std::byte> bytes_at(void* data, std::size_t bytes) {
  return array_of(static_cast<std::byte*>(data), bytes, "the buffer");
}
inline std::span<const std::byte> bytes_at(const void* data, std::size_t bytes) {
  return bytes_at(const_cast<void*>(data), bytes);
}

// A bad tensor, a null one included, gives a rejected view and no exception. That fails the call
// that it is passed to on all ranks, unless the call ignores it.

TensorView view_of(const qccl_tensor* tensor) noexcept;
QuantizedView view_of(const qccl_quantized* tensor) noexcept;
std::vector<TensorView> views_of(const qccl_tensor* tensors, std::size_t count);
std::vector<QuantizedView> views_of(const qccl_quantized* tensors, std::size_t count);

// These throw ArgumentError.

/// Null means exact.
Format format_of(const char* name);
/// Null means the default.
Scheme scheme_of(const qccl_scheme* scheme);
Weights weights_of(const qccl_weight* weights, std::size_t count);

/// Those of a QuantizedView or a Scheme, into which the result points.
template <class Source>
constexpr qccl_blocks blocks_of(const Source& source) {
  const std::span<const std::int64_t> shape = source.block_shape.sizes();
  return {.per_axis = source.axis.has_value(),
          .axis = source.axis.value_or(0),
          .size = source.block,
          .dims = static_cast<int>(shape.size()),
          .shape = shape.empty() ? nullptr : shape.data()};
}

/// A qccl_list, with what it points to.
class List : public qccl_list {
 public:
  explicit List(std::vector<QuantizedTensor> owned, std::vector<std::size_t> rows_from = {});
  List(const List&) = delete;

 private:
  std::vector<QuantizedTensor> owned_;
  std::vector<std::size_t> rows_;
  std::vector<qccl_quantized> tensors_;
};

}  // namespace qccl::detail::c
