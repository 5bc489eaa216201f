#pragma once

#include "codec/codes/element.hpp"

// Codec::calibrate for one group, by each recipe, for the host and for CUDA.
namespace qccl::detail::scalar {

/// The least normal fp32 scale, of at least `least`, that `dtype` holds. Inf if there is none.
QCCL_INLINE float scale_at_least(double least, DType dtype) {
  if (least == 0) return 1;
  const auto near = static_cast<float>(least);
  const Int up = max(bits(near) + static_cast<Int>(near < least), least_scale_bits);
  if (dtype == DType::bfloat16) return from_bits((up + 0xFFFF) & ~0xFFFF);
  if (dtype != DType::float16) return from_bits(up);
  const Int half = to_half(from_bits(up));
  return from_half(half + static_cast<Int>(from_half(half) < from_bits(up)));
}

/// Chooses the parameters of a tensor's groups.
class Calibrator {
 public:
  /// `values` is the dtype of the values that were observed.
  QCCL_INLINE Calibrator(const Codes& to, DType values)
      : codes_(code_range(to.dtype)),
        zero_points_(zero_point_range(to.dtype, to.zero_point_dtype)),
        scale_(to.scale),
        zero_point_(to.zero_point),
        tensor_scale_(tensor_scale_of(to)),
        values_(values),
        scale_dtype_(to.scale_dtype),
        zero_point_dtype_(to.zero_point_dtype),
        recipe_(to.recipe) {}

  /// Writes those of one group, and returns whether they cover it.
  QCCL_INLINE bool cover(std::size_t group, Reach reach) const {
    const Int furthest = max(static_cast<Int>(reach.below), static_cast<Int>(reach.above));
    if (bits_of(scale_dtype_) == 8) {
      const Int code = scale_code(recipe_, furthest, static_cast<float>(highest()), tensor_scale_);
      write_at(scale_, group, static_cast<std::uint8_t>(code));
      return is_finite(float_at(scale_dtype_, scale_, group));
    }

    Parameters chosen{from_bits(nan_bits), 0};
    if (furthest < infinity_bits && zero_point_ != nullptr) {
      chosen = asymmetric(std::bit_cast<float>(reach.below), std::bit_cast<float>(reach.above));
    } else if (furthest < infinity_bits && (codes_.lowest < 0 || reach.below == 0)) {
      chosen.scale = symmetric(from_bits(furthest));
    }
    const bool covers = is_finite(chosen.scale);
    write_float(scale_dtype_, scale_, group, covers ? chosen.scale : from_bits(nan_bits));
    if (zero_point_ != nullptr) write_zero_point(group, covers ? chosen.zero_point : 0);
    return covers;
  }

 private:
  QCCL_INLINE double lowest() const { return static_cast<double>(codes_.lowest); }
  QCCL_INLINE double highest() const { return static_cast<double>(codes_.highest); }

  QCCL_INLINE Parameters asymmetric(double below, double above) const {
    float scale = scale_at_least((below + above) / (highest() - lowest()), scale_dtype_);
    const double ideal = lowest() + round_to_even(below / scale);
    const double zero_point = clamp_to(zero_points_, ideal);
    // A zero point that had to move is 0 or the end of a narrower type, with codes on both sides.
    if (zero_point != ideal) {
      scale = scale_at_least(
          std::fmax(below / (zero_point - lowest()), above / (highest() - zero_point)),
          scale_dtype_);
    }
    return {scale, static_cast<Int>(zero_point)};
  }

  QCCL_INLINE float symmetric(float furthest) const {
    const auto top = static_cast<float>(highest());
    if (recipe_ == Recipe::nvfp4_tensor) {
      const auto largest_scale = static_cast<float>(code_range(DType::float8_e4m3fn).highest);
      return furthest == 0 ? 1 : std::fmax(furthest / (largest_scale * top), least_tensor_scale);
    }
    if (recipe_ == Recipe::float8) {
      float scale = furthest / top;
      if (values_ == DType::float16) scale = from_half(to_half(scale));
      if (values_ == DType::bfloat16) scale = from_bfloat(to_bfloat(scale));
      // A subnormal may have been rounded so far down that values would saturate.
      if (scale * highest() * (1 + 0x1p-5) >= furthest) return scale;
    }
    return scale_at_least(furthest / highest(), scale_dtype_);
  }

  QCCL_INLINE void write_zero_point(std::size_t group, Int value) const {
    is_compressible(zero_point_dtype_)
        ? write_float(zero_point_dtype_, zero_point_, group, to_float(value))
        : write_integer(zero_point_dtype_, zero_point_, group, value);
  }

  IntegerRange codes_;
  IntegerRange zero_points_;
  std::byte* scale_;
  std::byte* zero_point_;
  float tensor_scale_;
  DType values_;
  DType scale_dtype_;
  DType zero_point_dtype_;
  Recipe recipe_;
};

}  // namespace qccl::detail::scalar
