#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "codec/codec.hpp"
#include "qccl/quantized.hpp"
#include "support/memory.hpp"

namespace qccl::detail {

/// What an error calls a view: "input", or "inputs[3]". Only an error formats it.
struct Name {
  Name(const char* text) : text(text) {}
  Name(std::string_view text) : text(text) {}
  Name(std::string_view list, std::size_t index) : text(list), index(index) {}

  std::string_view text;
  std::optional<std::size_t> index;
};

std::ostream& operator<<(std::ostream& out, const Name& name);

/// "inputs[3]", or plain "inputs" in a list of one.
inline Name name_in_list(std::string_view list, std::size_t index, std::size_t size) {
  return size == 1 ? Name(list) : Name(list, index);
}

/// A view's kinds of parameter, in the order in which they lie wherever they are stored together.
inline constexpr std::array parameter_members{&QuantizedView::tensor_scale, &QuantizedView::scale,
                                              &QuantizedView::zero_point};
inline constexpr std::array<std::string_view, 3> parameter_names{".tensor_scale", ".scale",
                                                                 ".zero_point"};
template <class T>
using PerParameter = std::array<T, parameter_members.size()>;

/// A view's parameters in that order, and then its data.
inline std::array<const TensorView*, 4> members_of(const QuantizedView& view) {
  return {&view.tensor_scale, &view.scale, &view.zero_point, &view.data};
}

/// All that describes a QuantizedView but its addresses, strides and device.
struct Layout {
  DType dtype = DType::byte;
  std::optional<DType> scale;
  std::optional<DType> zero_point;
  bool tensor_scale = false;
  std::optional<std::uint8_t> axis;
  std::uint8_t dims = 0;
  std::int64_t block = 0;
  /// Zero past `dims`.
  std::array<std::int64_t, max_dims> sizes{};
  /// One for each dimension, or all zero.
  std::array<std::int64_t, max_dims> block_sizes{};

  bool operator==(const Layout&) const = default;

  bool quantized() const { return scale.has_value(); }
  bool has_block_shape() const { return block_sizes[0] != 0; }
  std::span<const std::int64_t> shape() const { return {sizes.data(), dims}; }
  std::span<const std::int64_t> block_shape() const {
    return {block_sizes.data(), has_block_shape() ? dims : 0U};
  }

  std::size_t count() const {
    std::size_t count = 1;
    for (const std::int64_t size : shape()) count *= static_cast<std::size_t>(size);
    return count;
  }

  /// The number of blocks along a dimension, if there is a block shape.
  std::size_t blocks(std::size_t d) const {
    return ceil_div(static_cast<std::size_t>(sizes[d]), static_cast<std::size_t>(block_sizes[d]));
  }

  /// The number of scales.
  std::size_t groups() const;
  Grouping grouping() const;
  Recipe recipe() const;

  std::size_t data_bytes() const { return bytes_of(dtype, count()); }

  /// For so many groups.
  PerParameter<std::size_t> bytes_of_parameters(std::size_t groups) const {
    return {tensor_scale ? sizeof(float) : 0, scale ? bytes_of(*scale, groups) : 0,
            zero_point ? bytes_of(*zero_point, groups) : 0};
  }
  /// The sum of those.
  std::size_t parameter_bytes(std::size_t groups) const {
    const auto [whole, scales, zero_points] = bytes_of_parameters(groups);
    return whole + scales + zero_points;
  }
};

// Declaring the overload below would otherwise hide those for DType and the other enumerations.
using qccl::to_string;

/// Such as "int8[4, 8] with float32 scales and int32 zero points along axis 0".
std::string to_string(const Layout& layout);

/// Throws ArgumentError unless the dtypes and the grouping of `layout` go together.
void check_layout(const Layout& layout, const Name& name);

/// Throws ArgumentError unless some recipe chooses the parameters of a valid layout.
void check_recipe(const Layout& layout, const Name& name);

/// Throws ArgumentError unless `view` is well formed, with all its parts on one device. It reads
/// no tensor memory.
Layout layout_of(const QuantizedView& view, const Name& name);

/// The dtype and shape of `data`, with this grouping and no parameters yet.
Layout layout_of(const TensorView& data, std::optional<int> axis, std::int64_t block,
                 const BlockShape& block_shape, const Name& name);

/// Throws ArgumentError unless the data and parameters of a well-formed view can be written and
/// share no memory.
void check_writable(const QuantizedView& view, const Name& name);

/// Whether `other` shares a byte with the parameters of `view`.
bool overlap_parameters(const QuantizedView& view, const TensorView& other);
/// Or with its data.
bool overlap(const QuantizedView& view, const TensorView& other);

/// The contiguous view of a layout whose parts are at these addresses. With a block shape, its
/// scales and zero points have a dimension for each of the data's.
QuantizedView view_of(const Layout& layout, std::byte* data, PerParameter<std::byte*> parameters,
                      Device device, bool writable = true);

}  // namespace qccl::detail
