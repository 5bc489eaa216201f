#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "codec/arrangement.hpp"
#include "codec/grouping.hpp"
#include "qccl/device.hpp"
#include "qccl/dtype.hpp"
#include "qccl/format.hpp"
#include "qccl/op.hpp"
#include "tensor/strided.hpp"

namespace qccl::detail {

/// What every codec operation is told besides its operands.
struct Launch {
  Stream stream = nullptr;
  /// The call's output is too large to stay in cache, so stores to it may bypass the cache.
  bool streaming = false;
  /// The input has just been read, and what follows it will be next. A CPU fetches that meanwhile.
  bool rereading = false;
};

/// For writing part of an output of `bytes` in all.
constexpr Launch output_launch(Stream stream, std::size_t bytes) {
  constexpr std::size_t outgrows_cache = std::size_t{16} << 20;
  return {stream, bytes >= outgrows_cache};
}

/// The dtypes of a call's input and output. They differ only in a sum of fp16 or bf16 into fp32.
struct DTypes {
  // NOLINTNEXTLINE(*-explicit-constructor): they are usually the same.
  constexpr DTypes(DType both) : input(both), output(both) {}
  constexpr DTypes(DType input, DType output) : input(input), output(output) {}

  constexpr bool widen() const { return input != output; }

  DType input, output;
};

/// An input of a fused step: `count` values in the input's dtype, or their encoded form.
struct Term {
  const std::byte* data = nullptr;
  bool encoded = false;
};

/// The other ranks' values in a host's sum, in the input's dtype.
struct HostTerms {
  std::span<const std::byte* const> others;
  /// This rank's values come before this one of them.
  std::size_t own = 0;
};

/// Sums terms in order in fp32 and divides, then encodes the result, stores it, or both.
struct FusedStep {
  std::size_t count = 0;
  /// At least one, of which at most one is not encoded.
  std::span<const Term> terms;
  float divisor = 1;
  /// Receives encoded_bytes(format, count) bytes.
  std::byte* encoded = nullptr;
  /// Receives the result in the output's dtype: its decoded form, if the step also encodes. May be
  /// the memory of the term that is not encoded.
  std::byte* stored = nullptr;
  /// Added to the term that is not encoded, then replaced by this step's encoding error times the
  /// divisor (zero if it does not encode). With no such term it is left alone. Either way, it is
  /// cleared in each block whose result is not finite.
  float* residual = nullptr;
  /// If not 1, a power of two by which every term has been multiplied to keep it in the dtype's
  /// range. The term that is not encoded is then a host's sum, as Codec::weigh gives it. The
  /// residual stays in unweighted units, and a divisor of `weight` gives the plain sum.
  float weight = 1;
  /// If set, the step works that sum out itself, and the term holds just this rank's values.
  std::optional<HostTerms> host;

  /// Whether the result is in range if the terms are.
  bool averages() const {
    return weight == 1 ? divisor >= static_cast<float>(terms.size()) : divisor > weight;
  }
};

/// How parameters are chosen and values are scaled by them, as docs/quantized.md has it.
enum class Recipe : std::uint8_t {
  affine,
  mx,
  nvfp4,
  /// The scale of a whole NVFP4 tensor, which is chosen before those of its blocks.
  nvfp4_tensor,
  float8,
};

/// Contiguous codes and their parameters. Value i is element `phase + i` of the grouping.
struct Codes {
  QCCL_INLINE Place place_of(std::size_t index) const { return grouping.place_of(phase + index); }

  std::byte* data = nullptr;
  std::byte* scale = nullptr;
  std::byte* zero_point = nullptr;    ///< Null means zeros.
  std::byte* tensor_scale = nullptr;  ///< One fp32. Null means 1.
  DType dtype = DType::int8;
  DType scale_dtype = DType::float32;
  DType zero_point_dtype = DType::int32;
  Recipe recipe = Recipe::affine;
  Grouping grouping;
  std::size_t phase = 0;
};

/// How far a group's values reach on each side of zero, as the bits of non-negative floats. An
/// integer maximum merges two of them, and keeps a NaN. Only the affine recipe tells the sides
/// apart: for the others both count as `above`.
struct Reach {
  std::uint32_t below;
  std::uint32_t above;
};

/// Where bytes are computed. Operations are ordered on their stream, take pointers of any alignment
/// into this codec's memory, and give the same bytes on every codec. Any thread may call them.
class Codec {
 public:
  virtual ~Codec() = default;

  /// Uninitialized memory, aligned to at least 64 bytes.
  virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) = 0;
  /// Memory for the work that is enqueued on `stream` until the pointer is dropped.
  virtual std::shared_ptr<std::byte> borrow(std::size_t bytes, Stream /*stream*/) {
    return allocate(bytes);
  }
  /// Returns once the stream's work is done.
  virtual void synchronize(Stream stream) = 0;

  /// Either side may also be host memory. They do not overlap.
  virtual void copy(const std::byte* from, std::byte* to, std::size_t bytes, Launch) = 0;
  virtual void zero(std::byte* to, std::size_t bytes, Launch) = 0;
  /// Copies bytes [first, first + bytes) of a view, which may start and end inside an element.
  virtual void gather(const Strided& from, std::size_t first, std::size_t bytes, std::byte* to,
                      Launch) = 0;
  virtual void scatter(const std::byte* from, const Strided& to, std::size_t first,
                       std::size_t bytes, Launch) = 0;

  /// Runs independent steps in a lossy format on fp32, fp16 or bf16 tensors.
  virtual void fuse(Format format, DTypes dtypes, std::span<const FusedStep> steps, Launch) = 0;

  /// Writes a range of a list's arranged values: each in fp32 and times its gains, and zeros for
  /// padding.
  virtual void equalize(const Rearrangement& job, Launch) = 0;
  /// Writes those values back to the list, each times its scales.
  virtual void restore(const Rearrangement& job, Launch) = 0;
  /// Writes the peaks that this rank reports, from those that it has observed.
  virtual void report_peaks(const Arrangement& arrangement, Launch) = 0;
  /// Updates the scales from the reported peaks, unless one of those is not finite.
  virtual void rescale(const Arrangement& arrangement, Launch) = 0;

  /// The exact reduction of `terms`, in order. `to` may be one of them.
  virtual void reduce(DType dtype, Op op, std::span<const std::byte* const> terms, std::byte* to,
                      std::size_t count, Launch) = 0;

  /// Writes the fp32 sum of fp32, fp16 or bf16 terms, in order, each times `weight`.
  virtual void weigh(DType dtype, std::span<const std::byte* const> terms, float weight,
                     std::byte* to, std::size_t count, Launch) = 0;

  /// Sums the terms' values in order in fp32, divides, and writes fp32, fp16 or bf16.
  virtual void dequantize(std::span<const Codes> terms, float divisor, DType dtype, std::byte* to,
                          std::size_t count, Launch) = 0;
  /// Writes the codes of `to` from its parameters, saturating.
  virtual void quantize(DType dtype, const std::byte* from, const Codes& to, std::size_t count,
                        Launch) = 0;
  /// Widens `reach`, which has an entry for each group of `codes`, to cover the values.
  virtual void observe(DType dtype, const std::byte* from, const Codes& codes, Reach* reach,
                       std::size_t count, Launch) = 0;
  /// Writes the scales and zero points of `to` that cover the reach of values of `dtype`. A group
  /// that none cover gets a NaN scale, and sets `*faults` to 1 unless that is null.
  virtual void calibrate(DType dtype, const Reach* reach, const Codes& to, std::uint32_t* faults,
                         Launch) = 0;
  /// Sets `*faults` to 1 if a parameter is invalid, and otherwise leaves it.
  virtual void inspect(const Codes& codes, std::uint32_t* faults, Launch) = 0;
};

/// The codec for host memory.
const std::shared_ptr<Codec>& cpu_codec();

}  // namespace qccl::detail
