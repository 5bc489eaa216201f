#pragma once

#include "cuda/codec/quads.hpp"
#include "cuda/codec/values.hpp"

// Encodes and decodes a thread's values in a lossy format: by its family's Rules, or by a faster
// override that gives the same bytes.
namespace qccl::detail::gpu {

using scalar::Calibration;
using scalar::Rules;

/// A slice of each of a format's planes.
template <Encoding encoding, class S>
struct SliceCodes {
  static constexpr int low_bits = Rules<encoding>::low_bits;
  static constexpr int high_bits = Rules<encoding>::high_bits;

  /// Sets codes k to k + 3, in order.
  QCCL_KERNEL void set_bytes(int k, Word bytes) {
    if constexpr (high_bits != 0) high.set_quad(k, Field<high_bits, low_bits>::pack(bytes));
    low.set_quad(k, Field<low_bits>::pack(bytes));
  }

  /// Codes k to k + 3.
  QCCL_KERNEL Word bytes(int k) const {
    static_assert(low_bits == 8 || !Rules<encoding>::is_signed,
                  "nothing here extends the sign of a narrow code");
    Word bytes = Field<low_bits>::unpack(low.quad(k));
    if constexpr (high_bits != 0) bytes |= Field<high_bits, low_bits>::unpack(high.quad(k));
    return bytes;
  }

  Packed<low_bits, S> low;
  /// Unused, and so in no register, if the format has one plane.
  Packed<high_bits != 0 ? high_bits : low_bits, S> high{};
};

/// Serves any family whose codes fit a byte.
template <Encoding encoding, class S>
struct PlainCoder {
  using Codes = SliceCodes<encoding, S>;

  /// `finite` promises that every value is. It always holds in a scaled format.
  QCCL_KERNEL static void encode(const Values<S>& x, Calibration block, bool /*finite*/,
                                 Codes& to) {
    const auto code = [&](int k) { return Rules<encoding>::quantize(x[k], block); };
    for_each<4>(x, [&](int k) {
      to.set_bytes(k, to_bytes(code(k), code(k + 1), code(k + 2), code(k + 3)));
    });
  }

  QCCL_KERNEL static Values<S> decode(const Codes& codes, Int header) {
    using Byte = std::conditional_t<Rules<encoding>::is_signed, std::int8_t, std::uint8_t>;
    Values<S> x;
    for_each(x, [&](int k) {
      const auto code = static_cast<Byte>(codes.bytes(k / 4 * 4) >> k % 4 * 8);
      x[k] = Rules<encoding>::dequantize(code, header);
    });
    return x;
  }
};

template <Encoding encoding, class S, Family = Constants<encoding>::family>
struct Coder : PlainCoder<encoding, S> {};

template <std::size_t size>
QCCL_KERNEL std::array<float, size> times(std::array<float, size> x, float factor) {
  for_each(x, [&](int k) { x[k] *= factor; });
  return x;
}

/// Integers become floats by center_bytes, which is quicker than the GPU's conversion.
template <Encoding encoding, class S>
struct Coder<encoding, S, Family::affine> : PlainCoder<encoding, S> {
  QCCL_KERNEL static Values<S> decode(const SliceCodes<encoding, S>& codes, Int header) {
    const Int zero_point = Rules<encoding>::zero_point_of(header);
    Values<S> x;
    for_each<4>(x, [&](int k) { center_bytes(codes.bytes(k), zero_point, &x[k]); });
    return times(x, Rules<encoding>::scale_of(header));
  }
};

/// Likewise, once 128 is added to make the codes unsigned.
template <Encoding encoding, class S>
struct Coder<encoding, S, Family::symmetric> : PlainCoder<encoding, S> {
  QCCL_KERNEL static Values<S> decode(const SliceCodes<encoding, S>& codes, Int header) {
    Values<S> x;
    for_each<4>(x, [&](int k) { center_bytes(codes.bytes(k) ^ 0x80808080, 128, &x[k]); });
    return times(x, Rules<encoding>::scale_of(header));
  }
};

/// No code overflows or is a NaN, so neither is tested for.
template <Encoding encoding, class S>
struct Coder<encoding, S, Family::e4m3> {
  using Codes = SliceCodes<encoding, S>;

  QCCL_KERNEL static void encode(const Values<S>& x, Calibration block, bool /*finite*/,
                                 Codes& to) {
    const Values<S> steps = times(x, block.inverse);
    for_each<4>(x, [&](int k) { to.set_bytes(k, narrow_e4m3(&steps[k])); });
  }

  QCCL_KERNEL static Values<S> decode(const Codes& codes, Int header) {
    Values<S> x;
    for_each<4>(x, [&](int k) { widen_fp8<true>(codes.bytes(k), &x[k]); });
    return times(x, Rules<encoding>::scale_of(header) * 256);
  }
};

/// The GPU converts two halves in one instruction.
template <Encoding encoding, class S>
struct Coder<encoding, S, Family::half> {
  using Codes = SliceCodes<encoding, S>;

  QCCL_KERNEL static void encode(const Values<S>& x, Calibration block, bool finite, Codes& to) {
    to.low = narrow<S>(DType::float16, times(x, block.inverse), finite);
  }

  QCCL_KERNEL static Values<S> decode(const Codes& codes, Int header) {
    return times(widen(DType::float16, codes.low), Rules<encoding>::scale_of(header));
  }
};

/// Likewise for two bfloat16 values.
template <Encoding encoding, class S>
struct Coder<encoding, S, Family::bfloat> {
  using Codes = SliceCodes<encoding, S>;

  QCCL_KERNEL static void encode(const Values<S>& x, Calibration /*block*/, bool finite,
                                 Codes& to) {
    to.low = narrow<S>(DType::bfloat16, x, finite);
  }

  QCCL_KERNEL static Values<S> decode(const Codes& codes, Int /*header*/) {
    return widen(DType::bfloat16, codes.low);
  }
};

}  // namespace qccl::detail::gpu
