#include "quantized/layout.hpp"

#include <ostream>

#include "codec/codes/ranges.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

// An empty tensor may have no scales and still be quantized, so the dtype tells the two apart.
bool is_given(const TensorView& parameter) {
  return parameter.count() != 0 || parameter.dtype() != DType::byte;
}

void check_part(const TensorView& part, const Name& name, std::string_view member) {
  if (part.defect() != nullptr) reject(name, member, ' ', part.defect());
}

void check_parameter(const TensorView& parameter, const QuantizedView& view, const Layout& layout,
                     const Name& name, std::string_view member) {
  if (parameter.count() != layout.groups()) {
    reject(name, member, " has ", parameter.count(), " values: expected ", layout.groups(), " for ",
           to_string(layout));
  }
  if (!parameter.contiguous()) reject(name, member, " is strided: expected it contiguous");
  if (parameter.count() != 0 && view.data.count() != 0 &&
      parameter.device() != view.data.device()) {
    reject(name, member, " is not on the same device as ", name, ".data");
  }
}

std::byte* address(const TensorView& view) { return static_cast<std::byte*>(view.data()); }

}  // namespace

std::ostream& operator<<(std::ostream& out, const Name& name) {
  out << name.text;
  return name.index ? out << '[' << *name.index << ']' : out;
}

std::string to_string(const Layout& layout) {
  std::string text = concat(to_string(layout.dtype), '[');
  for (std::size_t d = 0; d < layout.dims; ++d) text += concat(d == 0 ? "" : ", ", layout.sizes[d]);
  text += ']';
  if (layout.scale) text += concat(" with ", to_string(*layout.scale), " scales");
  if (layout.zero_point) text += concat(" and ", to_string(*layout.zero_point), " zero points");
  if (layout.axis) return text + concat(" along axis ", int{*layout.axis});
  if (layout.block != 0) return text + concat(" in blocks of ", layout.block);
  return layout.quantized() ? text + " per tensor" : text;
}

void check_layout(const Layout& layout, const Name& name) {
  if (!layout.scale) {
    if (layout.zero_point) reject(name, " has a zero point but no scale");
    if (layout.axis || layout.block != 0) reject(name, " has an axis or a block but no scale");
    return;
  }
  if (!holds_codes(layout.dtype)) {
    reject(name, " has codes of dtype ", to_string(layout.dtype),
           ": expected int8, uint8, int32, int4, uint4, float8_e4m3fn or float8_e5m2");
  }
  if (!holds_scales(*layout.scale)) {
    reject(name, " has scales of dtype ", to_string(*layout.scale),
           ": expected float16, bfloat16, float32 or float64");
  }
  if (layout.zero_point && !holds_zero_points(*layout.zero_point)) {
    reject(name, " has zero points of dtype ", to_string(*layout.zero_point),
           ": expected int8, uint8, int32 or int64");
  }
  if (layout.zero_point && is_fp8(layout.dtype)) {
    reject(name, " has a zero point, which ", to_string(layout.dtype), " codes do not take");
  }
  if (layout.block < 0) reject(name, " has a block of ", layout.block, ": expected 0 or more");
  if (layout.axis && layout.block != 0) reject(name, " has both an axis and a block");
}

Layout layout_of(const TensorView& data, std::optional<int> axis, std::int64_t block,
                 const Name& name) {
  Layout layout{.dtype = data.dtype(),
                .dims = static_cast<std::uint8_t>(data.shape().size()),
                .block = block};
  for (std::size_t d = 0; d < layout.dims; ++d) layout.sizes[d] = data.shape()[d];
  if (axis) {
    const int dims = layout.dims;
    if (*axis < -dims || *axis >= dims) {
      reject(name, " has axis ", *axis, " but ", dims, " dimensions");
    }
    layout.axis = static_cast<std::uint8_t>(*axis < 0 ? *axis + dims : *axis);
  }
  return layout;
}

Layout layout_of(const QuantizedView& view, const Name& name) {
  check_part(view.data, name, ".data");
  check_part(view.scale, name, ".scale");
  check_part(view.zero_point, name, ".zero_point");
  if (bits_of(view.data.dtype()) == 4 && !view.data.contiguous()) {
    reject(name, ".data is strided, which 4-bit codes cannot be");
  }

  Layout layout = layout_of(view.data, view.axis, view.block, name);
  if (is_given(view.scale)) layout.scale = view.scale.dtype();
  if (is_given(view.zero_point)) layout.zero_point = view.zero_point.dtype();
  check_layout(layout, name);
  if (layout.scale) check_parameter(view.scale, view, layout, name, ".scale");
  if (layout.zero_point) check_parameter(view.zero_point, view, layout, name, ".zero_point");
  return layout;
}

void check_writable(const QuantizedView& view, const Name& name) {
  const auto check = [&](const TensorView& part, std::string_view member) {
    if (!part.writable() || !part.contiguous()) check_writable(part, concat(name, member));
  };
  check(view.data, ".data");
  check(view.scale, ".scale");
  check(view.zero_point, ".zero_point");
  if (overlap(view.data, view.scale) || overlap(view.data, view.zero_point) ||
      overlap(view.scale, view.zero_point)) {
    reject("the data, scale and zero point of ", name, " share memory");
  }
}

bool overlap(const QuantizedView& view, const TensorView& other) {
  return overlap(view.data, other) || overlap(view.scale, other) || overlap(view.zero_point, other);
}

Codes codes_of(const Layout& layout, std::byte* data, std::byte* scale, std::byte* zero_point) {
  return {.data = data,
          .scale = scale,
          .zero_point = layout.zero_point ? zero_point : nullptr,
          .dtype = layout.dtype,
          .scale_dtype = layout.scale.value_or(DType::float32),
          .zero_point_dtype = layout.zero_point.value_or(DType::int32),
          .run = layout.run(),
          .groups = layout.groups()};
}

Codes codes_of(const Layout& layout, const QuantizedView& view) {
  return codes_of(layout, address(view.data), address(view.scale), address(view.zero_point));
}

Codes codes_of(const QuantizedView& view) { return codes_of(layout_of(view, "the view"), view); }

QuantizedView view_of(const Layout& layout, std::byte* data, std::byte* scale,
                      std::byte* zero_point, Device device, bool writable) {
  const auto part = [&](std::byte* at, DType dtype, Dims shape) {
    return writable ? TensorView(static_cast<void*>(at), dtype, shape, {}, device)
                    : TensorView(static_cast<const void*>(at), dtype, shape, {}, device);
  };
  const std::array groups{static_cast<std::int64_t>(layout.groups())};
  return {
      .data = part(data, layout.dtype, layout.shape()),
      .scale = layout.scale ? part(scale, *layout.scale, groups) : TensorView(),
      .zero_point = layout.zero_point ? part(zero_point, *layout.zero_point, groups) : TensorView(),
      .axis = layout.axis,
      .block = layout.block};
}

}  // namespace qccl::detail
