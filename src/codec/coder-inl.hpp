// Encodes and decodes a quad in a lossy format: by its family's Rules, or by a faster override that
// gives the same bytes.

#if defined(QCCL_CODEC_CODER_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QCCL_CODEC_CODER_INL
#undef QCCL_CODEC_CODER_INL
#else
#define QCCL_CODEC_CODER_INL
#endif

#include "codec/packing-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {

// An entry for the block of each of a quad's vectors. A format with no scale leaves them unset.
using QuadCalibrations = std::array<Calibration, 4>;
using QuadHeaders = std::array<Int, 4>;

/// Serves any family whose codes fit a byte. The quad starts at value `first` of the planes.
template <Encoding encoding, Family = Constants<encoding>::family>
struct Coder {
  QCCL_INLINE static void encode(const Quad& x, const QuadCalibrations& blocks,
                                 Planes<std::byte> to, std::size_t first) {
    QuadCodes codes;
    for (std::size_t k = 0; k < 4; ++k) codes[k] = Rules<encoding>::quantize(x[k], blocks[k]);
    store_codes<Rules<encoding>>(codes, to, first);
  }

  QCCL_INLINE static Quad decode(Planes<const std::byte> from, const QuadHeaders& headers,
                                 std::size_t first) {
    const QuadCodes codes = load_codes<Rules<encoding>>(from, first);
    Quad x;
    for (std::size_t k = 0; k < 4; ++k) x[k] = Rules<encoding>::dequantize(codes[k], headers[k]);
    return x;
  }
};

/// The codes are a bfloat16 tensor.
template <Encoding encoding>
struct Coder<encoding, Family::bfloat> {
  QCCL_INLINE static void encode(const Quad& x, const QuadCalibrations& /*blocks*/,
                                 Planes<std::byte> to, std::size_t first) {
    store_quad<DType::bfloat16>(x, to.low, first);
  }

  QCCL_INLINE static Quad decode(Planes<const std::byte> from, const QuadHeaders& /*headers*/,
                                 std::size_t first) {
    return load_quad<DType::bfloat16>(from.low, first);
  }
};

/// The codes are an fp16 tensor, which most processors convert in one instruction.
template <Encoding encoding>
struct Coder<encoding, Family::half> {
  QCCL_INLINE static void encode(Quad x, const QuadCalibrations& blocks, Planes<std::byte> to,
                                 std::size_t first) {
    for (std::size_t k = 0; k < 4; ++k) x[k] *= blocks[k].inverse;
    store_quad<DType::float16>(x, to.low, first);
  }

  QCCL_INLINE static Quad decode(Planes<const std::byte> from, const QuadHeaders& headers,
                                 std::size_t first) {
    Quad x = load_quad<DType::float16>(from.low, first);
    for (std::size_t k = 0; k < 4; ++k) x[k] *= Rules<encoding>::scale_of(headers[k]);
    return x;
  }
};

/// The sign of each value in the top bit of a byte, in order.
QCCL_INLINE Int sign_bytes(const Quad& x) {
  constexpr bool saturates = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
  QuadCodes signs;
  for (std::size_t k = 0; k < 4; ++k) {
    signs[k] = saturates ? bits(x[k]) : shift_right<24>(bits(x[k]));
  }
  return to_bytes<true>(signs) & splat(~0x7F7F7F7F);
}

/// No code overflows or is a NaN, so neither is tested for. The signs are set a byte at a time.
template <Encoding encoding>
struct Coder<encoding, Family::e4m3> {
  QCCL_INLINE static void encode(const Quad& x, const QuadCalibrations& blocks,
                                 Planes<std::byte> to, std::size_t first) {
    QuadCodes sizes;
    for (std::size_t k = 0; k < 4; ++k) {
      sizes[k] = round_magnitude<3, 7>(magnitude(x[k]) * blocks[k].inverse);
    }
    store_vector(to_bytes<false>(sizes) | sign_bytes(x), to.low + first);
  }

  QCCL_INLINE static Quad decode(Planes<const std::byte> from, const QuadHeaders& headers,
                                 std::size_t first) {
    Quad x;
    for (std::size_t k = 0; k < 4; ++k) {
      const Float scale = Rules<encoding>::scale_of(headers[k]) * splat(256.0F);
      x[k] = load_e4m3_over_256(from.low + first + k * lanes) * scale;
    }
    return x;
  }
};

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
