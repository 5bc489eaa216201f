#include "codec/codes/parameters.hpp"

#include "codec/codes/element.hpp"
#include "codec/codes/ranges.hpp"
#include "codec/cpu.hpp"
#include "codec/float_environment.hpp"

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

}  // namespace

std::optional<std::size_t> first_bad_scale(const Codes& codes) {
  return first_outside(codes.scale, codes.scale_dtype, codes.groups, scale_bits(codes.scale_dtype));
}

std::optional<std::size_t> first_bad_zero_point(const Codes& codes) {
  if (codes.zero_point == nullptr) return std::nullopt;
  return first_outside(codes.zero_point, codes.zero_point_dtype, codes.groups,
                       zero_point_range(codes.dtype, codes.zero_point_dtype));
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
