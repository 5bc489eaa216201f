#pragma once

#include <algorithm>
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

/// All that describes a QuantizedView but its addresses, strides and device.
struct Layout {
  DType dtype = DType::byte;
  std::optional<DType> scale;
  std::optional<DType> zero_point;
  std::optional<std::uint8_t> axis;
  std::uint8_t dims = 0;
  std::int64_t block = 0;
  /// Zero past `dims`.
  std::array<std::int64_t, max_dims> sizes{};

  bool operator==(const Layout&) const = default;

  bool quantized() const { return scale.has_value(); }
  std::span<const std::int64_t> shape() const { return {sizes.data(), dims}; }
  std::size_t count() const { return count_from(0); }

  /// The number of scales.
  std::size_t groups() const {
    if (axis) return static_cast<std::size_t>(sizes[*axis]);
    if (block != 0) return ceil_div(count(), static_cast<std::size_t>(block));
    return quantized() ? 1 : 0;
  }

  /// How many consecutive elements share a scale: at least 1.
  std::size_t run() const {
    if (block != 0) return static_cast<std::size_t>(block);
    return std::max<std::size_t>(count_from(axis ? *axis + 1 : 0), 1);
  }

  /// Whether the elements of a group are spread through the tensor, rather than consecutive.
  bool interleaved() const { return groups() < ceil_div(count(), run()); }

  std::size_t data_bytes() const { return bytes_of(dtype, count()); }
  std::size_t scale_bytes() const { return scale ? bytes_of(*scale, groups()) : 0; }
  std::size_t zero_point_bytes() const { return zero_point ? bytes_of(*zero_point, groups()) : 0; }

 private:
  std::size_t count_from(std::size_t first) const {
    std::size_t count = 1;
    for (std::size_t d = first; d < dims; ++d) count *= static_cast<std::size_t>(sizes[d]);
    return count;
  }
};

// Declaring the overload below would otherwise hide those for DType and the other enumerations.
using qccl::to_string;

/// Such as "int8[4, 8] with float32 scales and int32 zero points along axis 0".
std::string to_string(const Layout& layout);

/// Throws ArgumentError unless the dtypes, axis and block of `layout` go together.
void check_layout(const Layout& layout, const Name& name);

/// Throws ArgumentError unless `view` is well formed, with all its parts on one device. It reads
/// no tensor memory.
Layout layout_of(const QuantizedView& view, const Name& name);

/// The dtype and shape of `data`, with this grouping and no parameters yet.
Layout layout_of(const TensorView& data, std::optional<int> axis, std::int64_t block,
                 const Name& name);

/// Throws ArgumentError unless the data and parameters of a well-formed view can be written and
/// share no memory.
void check_writable(const QuantizedView& view, const Name& name);

/// Whether `other` shares a byte with the data or the parameters of `view`.
bool overlap(const QuantizedView& view, const TensorView& other);

/// Throws ArgumentError, naming the index and the value, for the first scale that is not a
/// positive finite fp32 number or zero point that is outside the range of the codes. The view is
/// well formed and its parameters are in host memory. A plain view passes.
void check_parameters(const QuantizedView& view, const Name& name);
void check_parameters(const Codes& codes, const Name& name);

/// The codes of a well-formed quantized view. If its data is strided, point `data` at a contiguous
/// copy before use.
Codes codes_of(const QuantizedView& view);
/// The same, and cheaper where its layout is at hand.
Codes codes_of(const Layout& layout, const QuantizedView& view);

/// The codes of a quantized layout whose parts are at these addresses.
Codes codes_of(const Layout& layout, std::byte* data, std::byte* scale, std::byte* zero_point);

/// The contiguous view of a layout whose parts are at these addresses.
QuantizedView view_of(const Layout& layout, std::byte* data, std::byte* scale,
                      std::byte* zero_point, Device device, bool writable = true);

/// `codes` from element `first` on. `first` is even if the codes have 4 bits.
inline Codes advance(Codes codes, std::size_t first) {
  codes.data += bytes_of(codes.dtype, first);
  codes.phase += first;
  return codes;
}

}  // namespace qccl::detail
