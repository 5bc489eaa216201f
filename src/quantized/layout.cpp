#include "quantized/layout.hpp"

#include <algorithm>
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

std::string list_of(std::span<const std::int64_t> sizes) {
  std::string text;
  for (const std::int64_t size : sizes) text += concat(text.empty() ? "" : ", ", size);
  return concat('[', text, ']');
}

/// The shape of a layout's scales.
struct ScaleShape {
  explicit ScaleShape(const Layout& layout) : dims(layout.has_block_shape() ? layout.dims : 1) {
    for (std::size_t d = 0; d < dims; ++d) {
      sizes[d] = static_cast<std::int64_t>(dims > 1 ? layout.blocks(d) : layout.groups());
    }
  }

  Dims shape() const { return {sizes.data(), dims}; }

  /// Whether an array of as many values has this shape. With other dimensions, it may be flat or
  /// differ in sizes of 1.
  bool fits(const TensorView& array) const {
    if (array.count() == 0) return true;
    if (array.shape().size() == dims) return std::ranges::equal(array.shape(), shape());
    const auto without_ones = [](Dims shape) {
      std::array<std::int64_t, max_dims> rest{};
      std::ranges::remove_copy(shape, rest.begin(), 1);
      return rest;
    };
    const auto given = without_ones(array.shape());
    return given[1] == 0 || given == without_ones(shape());
  }

  std::size_t dims;
  std::array<std::int64_t, max_dims> sizes{};
};

void check_parameter(const TensorView& parameter, const Layout& layout, const Name& name,
                     std::string_view member) {
  if (parameter.count() != layout.groups()) {
    reject(name, member, " has ", parameter.count(), " values: expected ", layout.groups(), " for ",
           to_string(layout));
  }
  // Scales that have been transposed are as many, but are those of other blocks.
  if (layout.has_block_shape() && !ScaleShape(layout).fits(parameter)) {
    reject(name, member, " has the shape ", list_of(parameter.shape()), ": expected ",
           list_of(ScaleShape(layout).shape()), " for ", to_string(layout));
  }
}

/// Whether each row of 4-bit codes is a run of whole bytes.
bool has_whole_bytes(const TensorView& data) {
  const std::size_t last = data.shape().size() - 1;
  for (std::size_t d = 0; d < last; ++d) {
    if (data.shape()[d] > 1 && data.strides()[d] % 2 != 0) return false;
  }
  return data.shape()[last] % 2 == 0 && data.strides()[last] == 1;
}

/// The axes of a tensor that has elements, with neighbours merged wherever that changes no group.
class MergedAxes {
 public:
  explicit MergedAxes(const Layout& layout) {
    for (std::size_t d = layout.dims; d-- > 0;) {
      const std::int64_t size = layout.sizes[d];
      const std::int64_t block = layout.has_block_shape() ? std::min(layout.block_sizes[d], size)
                                 : layout.axis == d       ? 1
                                                          : size;
      if (size > 1) add({static_cast<std::size_t>(size), static_cast<std::size_t>(block)});
    }
    // A Grouping repeats by itself, but only after whole bands.
    if (count_ > 1 && axes_[count_ - 1].whole() && axes_[count_ - 2].even()) --count_;
  }

  std::size_t count() const { return count_; }

  Grouping grouping() const {
    Grouping result{.dims = count_};
    for (std::size_t d = 0; d < count_; ++d) {
      result.axes[d] = Grouping::Axis::of(axes_[d].size, axes_[d].block);
    }
    return result;
  }

 private:
  struct Axis {
    bool whole() const { return block == size; }
    bool even() const { return size % block == 0; }

    std::size_t size, block;
  };

  void add(Axis outer) {
    Axis* const inner = count_ > 0 ? &axes_[count_ - 1] : nullptr;
    if (inner != nullptr && inner->whole()) {
      *inner = {outer.size * inner->size, outer.block * inner->size};
    } else if (inner != nullptr && inner->even() && outer.block == 1) {
      inner->size *= outer.size;
    } else {
      axes_[count_++] = outer;
    }
  }

  /// Innermost first.
  std::array<Axis, max_dims> axes_{};
  std::size_t count_ = 0;
};

}  // namespace

std::ostream& operator<<(std::ostream& out, const Name& name) {
  out << name.text;
  return name.index ? out << '[' << *name.index << ']' : out;
}

std::size_t Layout::groups() const {
  if (axis) return static_cast<std::size_t>(sizes[*axis]);
  if (block != 0) return ceil_div(count(), static_cast<std::size_t>(block));
  std::size_t groups = quantized() ? 1 : 0;
  for (std::size_t d = 0; d < block_shape().size(); ++d) groups *= blocks(d);
  return groups;
}

Grouping Layout::grouping() const {
  const std::size_t all = groups();
  if (all <= 1 || count() == 0) return Grouping::in_turn(1, all);
  if (block != 0) return Grouping::in_turn(static_cast<std::size_t>(block), all);
  return MergedAxes(*this).grouping();
}

Recipe Layout::recipe() const {
  if (!is_float_code(dtype)) return Recipe::affine;
  if (scale == DType::float8_e8m0fnu) return Recipe::mx;
  if (scale == DType::float8_e4m3fn) return Recipe::nvfp4;
  return has_block_shape() && scale == DType::float32 ? Recipe::float8 : Recipe::affine;
}

std::string to_string(const Layout& layout) {
  std::string text = concat(to_string(layout.dtype), list_of(layout.shape()));
  if (layout.scale) text += concat(" with ", to_string(*layout.scale), " scales");
  if (layout.zero_point) text += concat(" and ", to_string(*layout.zero_point), " zero points");
  if (layout.axis) {
    text += concat(" along axis ", int{*layout.axis});
  } else if (layout.block != 0) {
    text += concat(" in blocks of ", layout.block);
  } else if (layout.has_block_shape()) {
    text += concat(" in blocks of ", list_of(layout.block_shape()));
  } else if (layout.quantized()) {
    text += " per tensor";
  }
  return layout.tensor_scale ? text + " and a tensor scale" : text;
}

void check_layout(const Layout& layout, const Name& name) {
  if (!layout.scale) {
    if (layout.zero_point) reject(name, " has a zero point but no scale");
    if (layout.tensor_scale) reject(name, " has a tensor scale but no scale");
    if (layout.axis || layout.block != 0 || layout.has_block_shape()) {
      reject(name, " has an axis or a block but no scale");
    }
    return;
  }
  if (!holds_codes(layout.dtype)) {
    reject(
        name, " has codes of dtype ", to_string(layout.dtype),
        ": expected int8, uint8, int32, int4, uint4, float8_e4m3fn, float8_e5m2 or float4_e2m1fn");
  }
  if (!holds_scales(*layout.scale)) {
    reject(name, " has scales of dtype ", to_string(*layout.scale),
           ": expected float16, bfloat16, float32, float64, float8_e8m0fnu or float8_e4m3fn");
  }
  if (layout.zero_point && !holds_zero_points(*layout.zero_point)) {
    reject(name, " has zero points of dtype ", to_string(*layout.zero_point),
           ": expected int8, uint8, int32, int64, float16, bfloat16 or float32");
  }
  if (layout.zero_point && is_float_code(layout.dtype)) {
    reject(name, " has a zero point, which ", to_string(layout.dtype), " codes do not take");
  }
  if (layout.block < 0) reject(name, " has a block of ", layout.block, ": expected 0 or more");
  if (layout.axis && layout.block != 0) reject(name, " has both an axis and a block");
  if (!layout.has_block_shape()) return;
  if (layout.axis || layout.block != 0)
    reject(name, " has a block shape, and an axis or a block too");
  if (layout.dims > Grouping::max_axes && layout.count() > 0 &&
      MergedAxes(layout).count() > Grouping::max_axes) {
    reject(name, " is ", to_string(layout), ", whose blocks divide more than ", Grouping::max_axes,
           " axes separately");
  }
}

void check_recipe(const Layout& layout, const Name& name) {
  if (layout.scale && bits_of(*layout.scale) == 8 && !is_float_code(layout.dtype)) {
    reject(name, " has ", to_string(*layout.scale),
           " scales, which qccl chooses only for float codes");
  }
  if (layout.tensor_scale && layout.recipe() != Recipe::nvfp4) {
    reject(name, " has a tensor scale, which qccl chooses only with float8_e4m3fn scales");
  }
}

Layout layout_of(const TensorView& data, std::optional<int> axis, std::int64_t block,
                 const BlockShape& block_shape, const Name& name) {
  Layout layout{.dtype = data.dtype(),
                .dims = static_cast<std::uint8_t>(data.shape().size()),
                .block = block};
  std::ranges::copy(data.shape(), layout.sizes.begin());
  if (axis) {
    const int dims = layout.dims;
    if (*axis < -dims || *axis >= dims) {
      reject(name, " has axis ", *axis, " but ", dims, " dimensions");
    }
    layout.axis = static_cast<std::uint8_t>(*axis < 0 ? *axis + dims : *axis);
  }
  if (block_shape.dims() == 0) return layout;
  if (block_shape.dims() > layout.dims) {
    reject(name, " has block sizes for ", block_shape.dims(), " axes but ", int{layout.dims},
           " dimensions");
  }
  if (std::ranges::min(block_shape.sizes()) < 1) {
    reject(name, " has blocks of ", list_of(block_shape.sizes()), ": expected sizes of 1 or more");
  }
  std::ranges::copy(block_shape.sizes(),
                    std::fill_n(layout.block_sizes.begin(), layout.dims - block_shape.dims(), 1));
  return layout;
}

Layout layout_of(const QuantizedView& view, const Name& name) {
  check_part(view.data, name, ".data");
  for (std::size_t i = 0; i < parameter_members.size(); ++i) {
    const TensorView& parameter = view.*parameter_members[i];
    check_part(parameter, name, parameter_names[i]);
    if (parameter.count() != 0 && view.data.count() != 0 &&
        parameter.device() != view.data.device()) {
      reject(name, parameter_names[i], " is not on the same device as ", name, ".data");
    }
  }
  if (bits_of(view.data.dtype()) == 4 && !view.data.contiguous() && !has_whole_bytes(view.data)) {
    reject(name, ".data has strides that part the 4-bit codes of a byte");
  }

  Layout layout = layout_of(view.data, view.axis, view.block, view.block_shape, name);
  if (is_given(view.scale)) layout.scale = view.scale.dtype();
  if (is_given(view.zero_point)) layout.zero_point = view.zero_point.dtype();
  layout.tensor_scale = is_given(view.tensor_scale);
  check_layout(layout, name);
  if (layout.scale) check_parameter(view.scale, layout, name, ".scale");
  if (layout.zero_point) check_parameter(view.zero_point, layout, name, ".zero_point");
  const TensorView& whole = view.tensor_scale;
  if (layout.tensor_scale && (whole.count() != 1 || whole.dtype() != DType::float32)) {
    reject(name, ".tensor_scale is ", to_string(whole.dtype()), list_of(whole.shape()),
           ": expected one float32");
  }
  return layout;
}

void check_writable(const QuantizedView& view, const Name& name) {
  const auto parts = members_of(view);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const TensorView& part = *parts[i];
    if (!part.writable() || !part.contiguous()) {
      check_writable(part, concat(name, &part == &view.data ? ".data" : parameter_names[i]));
    }
    for (std::size_t before = 0; before < i; ++before) {
      if (overlap(part, *parts[before]))
        reject("the data and parameters of ", name, " share memory");
    }
  }
}

bool overlap_parameters(const QuantizedView& view, const TensorView& other) {
  return std::ranges::any_of(parameter_members,
                             [&](auto member) { return overlap(view.*member, other); });
}

bool overlap(const QuantizedView& view, const TensorView& other) {
  return overlap(view.data, other) || overlap_parameters(view, other);
}

QuantizedView view_of(const Layout& layout, std::byte* data, PerParameter<std::byte*> parameters,
                      Device device, bool writable) {
  const auto part = [&](std::byte* at, std::optional<DType> dtype, Dims shape) {
    if (!dtype) return TensorView();
    return writable ? TensorView(static_cast<void*>(at), *dtype, shape, {}, device)
                    : TensorView(static_cast<const void*>(at), *dtype, shape, {}, device);
  };
  const auto [whole, scale, zero_point] = parameters;
  const ScaleShape groups(layout);
  return {.data = part(data, layout.dtype, layout.shape()),
          .scale = part(scale, layout.scale, groups.shape()),
          .zero_point = part(zero_point, layout.zero_point, groups.shape()),
          .axis = layout.axis,
          .block = layout.block,
          .block_shape = layout.block_shape(),
          .tensor_scale = layout.tensor_scale ? part(whole, DType::float32, {}) : TensorView()};
}

}  // namespace qccl::detail
