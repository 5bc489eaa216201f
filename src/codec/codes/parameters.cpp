#include "codec/codes/parameters.hpp"

#include "codec/codes/calibration.hpp"
#include "codec/codes/ranges.hpp"
#include "codec/codes/stages.hpp"
#include "codec/cpu.hpp"
#include "codec/float_environment.hpp"

namespace qccl::detail {
namespace {

template <class Bits>
std::optional<std::size_t> first_invalid(const std::byte* values, std::size_t count,
                                         ValidBits valid) {
  const auto invalid = [&](std::size_t i) { return !valid.hold(read<Bits>(values, i)); };
  Bits any = 0;  // A loop with no early exit vectorizes.
  for (std::size_t i = 0; i < count; ++i) any |= static_cast<Bits>(invalid(i));
  if (any == 0) return std::nullopt;
  std::size_t first = 0;
  while (first + 1 < count && !invalid(first)) ++first;
  return first;
}

std::optional<std::size_t> first_invalid(const std::byte* values, DType dtype, std::size_t count,
                                         ValidBits valid) {
  if (values == nullptr || valid.width == valid.mask) return std::nullopt;
  switch (bits_of(dtype)) {
    case 8:
      return first_invalid<std::uint8_t>(values, count, valid);
    case 16:
      return first_invalid<std::uint16_t>(values, count, valid);
    case 32:
      return first_invalid<std::uint32_t>(values, count, valid);
    default:
      return first_invalid<std::uint64_t>(values, count, valid);
  }
}

}  // namespace

std::optional<std::size_t> first_bad_scale(const Codes& codes) {
  return first_invalid(codes.scale, codes.scale_dtype, codes.grouping.groups(),
                       ValidBits::of_float(codes.scale_dtype));
}

std::optional<std::size_t> first_bad_zero_point(const Codes& codes) {
  return first_invalid(codes.zero_point, codes.zero_point_dtype, codes.grouping.groups(),
                       ValidBits::of_zero_point(codes.dtype, codes.zero_point_dtype));
}

void cpu::calibrate(DType dtype, const Reach* reach, const Codes& to, std::uint32_t* faults) {
  const DefaultFloatEnvironment environment;
  const std::size_t groups = to.grouping.groups();
  std::size_t group = 0;
  bool covered = true;
  if (bits_of(to.scale_dtype) == 8) {
    group = groups - groups % widest_vector;
    covered = parameter_stages().choose_scales(reach, group, to);
  }
  const scalar::Calibrator calibrator(to, dtype);
  for (; group < groups; ++group) covered &= calibrator.cover(group, reach[group]);
  if (!covered && faults != nullptr) *faults = 1;
}

void cpu::inspect(const Codes& codes, std::uint32_t* faults, Launch /*launch*/) {
  if (first_bad_scale(codes) || first_bad_zero_point(codes) ||
      !scalar::is_finite(scalar::tensor_scale_of(codes))) {
    *faults = 1;
  }
}

}  // namespace qccl::detail
