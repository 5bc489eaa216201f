#pragma once

#include "cuda/codec/coder.hpp"

namespace qccl::detail::gpu {

/// Where things are in a step's encoded form, for the thread whose block starts at value `first`.
struct Planes {
  template <Encoding encoding>
  QCCL_KERNEL static Planes of(std::size_t count, unsigned shift, std::size_t first) {
    const std::size_t padded = ((count - 1) | ((std::size_t{1} << shift) - 1)) + 1;
    using Row = Constants<encoding>;
    return {padded, padded / 8 * Row::low_bits,
            padded / 8 * Row::code_bits + (first >> shift) * Row::header_bytes};
  }

  std::size_t padded;  ///< The values in whole blocks.
  std::size_t high;    ///< The offset of the high plane.
  std::size_t header;  ///< The offset of this block's header.
};

/// The piece of a kernel that converts between a format and `dtype`. Two threads cannot store to
/// one byte, so a piece fills at least a byte of the narrowest plane.
template <Encoding encoding, DType dtype>
inline constexpr int piece_for = [] {
  using Row = Constants<encoding>;
  return std::max(piece_of(dtype), 8 / (Row::high_bits != 0 ? Row::high_bits : Row::low_bits));
}();

/// A slice of one block in a lossy format: its codes as they travel, and the block's header.
template <Encoding encoding, class S>
class Encoded {
  using Row = Constants<encoding>;

 public:
  Encoded() = default;

  /// Encodes values of a block with these extremes. With no scale, those of the slice will do.
  QCCL_KERNEL Encoded(Values<S> x, Extremes extremes) {
    if constexpr (Row::scaled) {
      const Calibration block = scalar::calibrate_block<encoding>(extremes.below, extremes.above);
      header_ = block.header;
      if (header_ == nan_bits) [[unlikely]] {
        fill(codes_.low.words, Word{0});
        fill(codes_.high.words, Word{0});
      } else {
        Coder<encoding, S>::encode(x, block, true, codes_);
      }
    } else {
      const bool in_range = extremes.largest() <= bits(Row::largest_code);
      if (!in_range) [[unlikely]]
        for_each(x, [&](int k) { x[k] = scalar::saturate_finite(x[k], Row::largest_code); });
      Coder<encoding, S>::encode(x, {}, in_range, codes_);
    }
  }

  /// `aligned` promises that `wire` is aligned to vector_bytes.
  template <bool aligned>
  QCCL_KERNEL void load(S slice, const std::byte* wire, Planes planes) {
    for_each_plane(wire, planes, [&](auto& plane, const std::byte* from) {
      aligned || plane.bytewise ? plane.load(slice, from) : plane.load(slice, from, planes.padded);
    });
    if constexpr (Row::scaled) {
      const std::byte* const from = wire + planes.header;
      Word header;
      if (aligned)
        gpu::load<4>(from, &header);
      else
        header = static_cast<Word>(load_ragged(from, 4).low);
      header_ = static_cast<Int>(header);
    }
  }

  /// The lane that `leads` its block stores the header.
  template <bool aligned>
  QCCL_KERNEL void store(S slice, std::byte* wire, Planes planes, bool leads) {
    for_each_plane(wire, planes, [&](const auto& plane, std::byte* to) {
      aligned ? plane.store(slice, to) : plane.store(slice, to, planes.padded);
    });
    if constexpr (Row::scaled) {
      if (!leads) return;
      std::byte* const to = wire + planes.header;
      const auto header = static_cast<Word>(header_);
      aligned || is_aligned(to, 4) ? gpu::store<4>(&header, to) : store_ragged({header, 0}, to, 4);
    }
  }

  /// What the format's largest_error is a multiple of, for one of the decoded values.
  QCCL_KERNEL float error_unit(float decoded) const {
    return scalar::error_unit<encoding>(decoded, header_);
  }

  /// The values, before they are saturated.
  QCCL_KERNEL Values<S> decode() const { return Coder<encoding, S>::decode(codes_, header_); }

  /// True only if the `decoded` values are all finite and at most `limit` in magnitude.
  QCCL_KERNEL bool within(const Values<S>& decoded, float limit) const {
    if constexpr (Row::scaled)
      return Rules<encoding>::scale_of(header_) * Row::largest_code <= limit;
    bool all = true;
    for_each(decoded, [&](int k) { all &= scalar::magnitude(decoded[k]) <= limit; });
    return all;
  }

  /// Decodes for a dtype that ends at `limit`. Returns true only if no value is a NaN.
  QCCL_KERNEL bool decode(float limit, Values<S>& x) const {
    x = decode();
    if (within(x, limit)) [[likely]]
      return true;
    for_each(x, [&](int k) { x[k] = scalar::limit_decoded(Row::scaled, x[k], limit); });
    return false;
  }

 private:
  template <class Byte, class Visit>
  QCCL_KERNEL void for_each_plane(Byte* wire, Planes planes, const Visit& visit) {
    visit(codes_.low, wire);
    if constexpr (Row::high_bits != 0) visit(codes_.high, wire + planes.high);
  }

  SliceCodes<encoding, S> codes_;
  Int header_ = 0;
};

}  // namespace qccl::detail::gpu
