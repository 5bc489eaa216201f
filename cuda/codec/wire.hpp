#pragma once

#include "cuda/codec/quads.hpp"
#include "cuda/codec/values.hpp"

namespace qccl::detail::gpu {

/// Where things are in a step's encoded form, for the thread whose block starts at value `first`.
struct Planes {
  template <Encoding encoding>
  QCCL_KERNEL static Planes of(std::size_t count, unsigned shift, std::size_t first) {
    const std::size_t padded = ((count - 1) | ((std::size_t{1} << shift) - 1)) + 1;
    return {padded, padded / 2,
            padded / 8 * code_bits(encoding) + (first >> shift) * header_bytes(encoding)};
  }

  std::size_t padded;  ///< The values in whole blocks.
  std::size_t crumbs;  ///< The offset of int6's plane of 2 bits.
  std::size_t header;  ///< The offset of this block's header.
};

/// A slice of one block in a lossy format: its codes as they travel, and the block's header.
template <Encoding encoding, class S>
class Encoded {
  static constexpr bool has_header = header_bytes(encoding) != 0;
  static constexpr bool has_crumbs = encoding == Encoding::int6;
  static constexpr int width = has_crumbs ? 4 : static_cast<int>(code_bits(encoding));

 public:
  Encoded() = default;

  /// Encodes values of a block with these extremes. bf16 needs only those of the slice.
  QCCL_KERNEL Encoded(Values<S> x, Extremes extremes) {
    if constexpr (encoding == Encoding::bf16) {
      const float limit = largest_of(DType::bfloat16);
      const bool plain = extremes.largest() <= bits(limit);
      if (!plain) [[unlikely]]
        for_each(x, [&](int k) { x[k] = scalar::saturate_finite(x[k], limit); });
      codes_ = narrow<S>(DType::bfloat16, x, plain);
    } else {
      const scalar::Calibration block = scalar::calibrate<encoding>(extremes.below, extremes.above);
      header_ = block.header;
      if (header_ == nan_bits) [[unlikely]] {
        fill(codes_.words, Word{0});
        fill(crumbs_.words, Word{0});
      } else if constexpr (encoding == Encoding::fp16) {
        for_each(x, [&](int k) { x[k] *= block.inverse; });
        codes_ = narrow<S>(DType::float16, x, true);
      } else if constexpr (encoding == Encoding::fp8) {
        for_each(x, [&](int k) { x[k] *= block.inverse; });
        for_each<4>(x, [&](int k) { set_bytes(k, narrow_e4m3(&x[k])); });
      } else {
        const auto code = [&](int k) { return scalar::quantize<encoding>(x[k], block); };
        for_each<4>(x, [&](int k) {
          set_bytes(k, to_bytes(code(k), code(k + 1), code(k + 2), code(k + 3)));
        });
      }
    }
  }

  /// `aligned` promises that `wire` is aligned to vector_bytes.
  template <bool aligned>
  QCCL_KERNEL void load(S slice, const std::byte* wire, Planes planes) {
    for_each_plane(wire, planes, [&](auto& plane, const std::byte* from) {
      aligned ? plane.load(slice, from) : plane.load(slice, from, planes.padded);
    });
    if constexpr (has_header) {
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
    if constexpr (has_header) {
      if (!leads) return;
      std::byte* const to = wire + planes.header;
      const auto header = static_cast<Word>(header_);
      aligned || is_aligned(to, 4) ? gpu::store<4>(&header, to) : store_ragged({header, 0}, to, 4);
    }
  }

  QCCL_KERNEL float scale() const { return scalar::scale_of(encoding, header_); }

  /// The values, before they are saturated.
  QCCL_KERNEL Values<S> decode() const {
    if constexpr (encoding == Encoding::bf16) {
      return widen(DType::bfloat16, codes_);
    } else {
      Values<S> x;
      if constexpr (encoding == Encoding::fp16) {
        x = widen(DType::float16, codes_);
      } else if constexpr (encoding == Encoding::fp8) {
        for_each<4>(x, [&](int k) { widen_fp8<true>(codes_.quad(k), &x[k]); });
      } else {
        const Int zero =
            encoding == Encoding::int8 ? 128 : scalar::zero_point_of(encoding, header_);
        for_each<4>(x, [&](int k) { center_bytes(unsigned_bytes(k), zero, &x[k]); });
      }
      const float factor = encoding == Encoding::fp8 ? scale() * 256 : scale();
      for_each(x, [&](int k) { x[k] *= factor; });
      return x;
    }
  }

  /// True only if the `decoded` values are all finite and at most `limit` in magnitude.
  QCCL_KERNEL bool within(const Values<S>& decoded, float limit) const {
    if constexpr (has_header) return scale() * largest_code(encoding) <= limit;
    bool all = true;
    for_each(decoded, [&](int k) { all &= scalar::magnitude(decoded[k]) <= limit; });
    return all;
  }

  /// Decodes for a dtype that ends at `limit`. Returns true only if no value is a NaN.
  QCCL_KERNEL bool decode(float limit, Values<S>& x) const {
    x = decode();
    if (within(x, limit)) [[likely]]
      return true;
    for_each(x, [&](int k) { x[k] = scalar::limit_decoded(encoding, x[k], limit); });
    return false;
  }

 private:
  template <class Byte, class Visit>
  QCCL_KERNEL void for_each_plane(Byte* wire, Planes planes, const Visit& visit) {
    visit(codes_, wire);
    if constexpr (has_crumbs) visit(crumbs_, wire + planes.crumbs);
  }

  QCCL_KERNEL void set_bytes(int k, Word bytes) {
    if constexpr (has_crumbs) crumbs_.set_quad(k, pack_crumbs(bytes));
    codes_.set_quad(k, width == 4 ? pack_nibbles(bytes) : bytes);
  }

  /// Codes k to k + 3, those of int8 plus 128.
  QCCL_KERNEL Word unsigned_bytes(int k) const {
    if constexpr (width == 8) return codes_.quad(k) ^ (encoding == Encoding::int8 ? 0x80808080 : 0);
    Word bytes = unpack_nibbles(codes_.quad(k));
    if constexpr (has_crumbs) bytes |= unpack_crumbs(crumbs_.quad(k));
    return bytes;
  }

  Packed<width, S> codes_;
  Packed<2, S> crumbs_{};
  Int header_ = 0;
};

}  // namespace qccl::detail::gpu
