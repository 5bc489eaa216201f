#include <optional>

#include "codec/float_environment.hpp"
#include "quantized/cpu_kernels.hpp"
#include "quantized/element.hpp"
#include "quantized/layout.hpp"
#include "quantized/ranges.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

template <class Bits>
std::optional<std::size_t> first_outside(const std::byte* values, std::size_t count,
                                         IntegerRange range) {
  // Wrapping makes this one unsigned comparison, for signed and unsigned values alike.
  const auto lowest = static_cast<Bits>(range.lowest);
  const auto width = static_cast<Bits>(range.highest - range.lowest);
  const auto outside = [&](std::size_t i) {
    return static_cast<Bits>(read<Bits>(values, i) - lowest) > width;
  };
  Bits any = 0;  // A loop with no early exit vectorizes.
  for (std::size_t i = 0; i < count; ++i) any |= static_cast<Bits>(outside(i));
  if (any == 0) return std::nullopt;
  std::size_t first = 0;
  while (first + 1 < count && !outside(first)) ++first;
  return first;
}

std::optional<std::size_t> first_outside(const std::byte* values, DType dtype, std::size_t count,
                                         IntegerRange range) {
  switch (bits_of(dtype)) {
    case 8:
      return first_outside<std::uint8_t>(values, count, range);
    case 16:
      return first_outside<std::uint16_t>(values, count, range);
    case 32:
      return first_outside<std::uint32_t>(values, count, range);
    default:
      return first_outside<std::uint64_t>(values, count, range);
  }
}

std::optional<std::size_t> first_bad_scale(const Codes& codes) {
  return first_outside(codes.scale, codes.scale_dtype, codes.groups, scale_bits(codes.scale_dtype));
}

std::optional<std::size_t> first_bad_zero_point(const Codes& codes) {
  if (codes.zero_point == nullptr) return std::nullopt;
  return first_outside(codes.zero_point, codes.zero_point_dtype, codes.groups,
                       zero_point_range(codes.dtype, codes.zero_point_dtype));
}

}  // namespace

void check_parameters(const Codes& codes, const Name& name) {
  if (const auto index = first_bad_scale(codes)) {
    const double shown = codes.scale_dtype == DType::float64
                             ? read<double>(codes.scale, *index)
                             : scalar::float_at(codes.scale_dtype, codes.scale, *index);
    reject(name, ".scale[", *index, "] is ", shown,
           ": expected a positive, finite number in the range of float32");
  }
  if (const auto index = first_bad_zero_point(codes)) {
    const IntegerRange range = code_range(codes.dtype);
    reject(name, ".zero_point[", *index, "] is ",
           scalar::integer_at(codes.zero_point_dtype, codes.zero_point, *index), ": expected ",
           range.lowest, " to ", range.highest, " for ", to_string(codes.dtype), " codes");
  }
}

void check_parameters(const QuantizedView& view, const Name& name) {
  if (view.scale.count() == 0) return;
  check_parameters(Codes{.scale = static_cast<std::byte*>(view.scale.data()),
                         .zero_point = view.zero_point.count() != 0
                                           ? static_cast<std::byte*>(view.zero_point.data())
                                           : nullptr,
                         .dtype = view.data.dtype(),
                         .scale_dtype = view.scale.dtype(),
                         .zero_point_dtype = view.zero_point.dtype(),
                         .groups = view.scale.count()},
                   name);
}

void cpu::calibrate(const Reach* reach, const Codes& to, Launch /*launch*/) {
  const DefaultFloatEnvironment environment;
  const Codes codes = to;  // The stores cannot alias a copy.
  const scalar::Coverage coverage(codes);
  for (std::size_t group = 0; group < codes.groups; ++group) {
    const auto [scale, zero_point] = scalar::calibrate_one(reach[group], coverage);
    scalar::write_float(codes.scale_dtype, codes.scale, group, scale);
    if (coverage.affine) {
      scalar::write_integer(codes.zero_point_dtype, codes.zero_point, group, zero_point);
    }
  }
}

void cpu::inspect(const Codes& codes, std::uint32_t* faults, Launch /*launch*/) {
  if (first_bad_scale(codes) || first_bad_zero_point(codes)) *faults = 1;
}

}  // namespace qccl::detail
