#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>

#include "codec/codec.hpp"
#include "format/constants.hpp"

// What the host tells each kernel. All of it travels as the kernel's argument, so a launch needs no
// memory that must outlive it, and a graph replays it as it was.
namespace qccl::detail::gpu {

/// Threads in a thread block.
inline constexpr unsigned tile_threads = 256;
/// The bytes of the widest load or store.
inline constexpr int vector_bytes = 16;
/// A thread that converts values takes 2^lane_shift of them.
inline constexpr unsigned lane_shift = 4;
inline constexpr int lane_values = 1 << lane_shift;

enum class Job : std::uint8_t {
  encode,
  decode,
  fuse,
  equalize,
  restore,
  report_peaks,
  rescale,
  reduce,
  weigh,
  move,
  dequantize,
  dequantize_sum,
  quantize,
  observe,
  calibrate,
  inspect,
  fill,
};

/// Names a kernel: its job, and those of its operands' properties that it is compiled for.
struct KernelKey {
  Job job;
  DType dtype = DType::byte;
  Encoding encoding = Encoding::exact;
  Op op = Op::sum;

  friend auto operator<=>(const KernelKey&, const KernelKey&) = default;
};

/// A thread's place in a launch.
struct Thread {
  std::size_t index;  ///< Among the threads of its step.
  unsigned step;
};

/// A list of any length. One that is too long for an argument is in a table in device memory.
template <class T, std::size_t size>
struct List {
  static constexpr std::size_t capacity = size;

  QCCL_INLINE T operator[](std::size_t i) const { return table != nullptr ? table[i] : items[i]; }
  QCCL_INLINE const T* data() const { return table != nullptr ? table : items.data(); }

  const T* table;
  std::array<T, size> items;
};

/// A round of a plan has up to thousands of steps, far more than an argument holds. But they come
/// in runs: steps that are alike, and whose operands are evenly spaced. A Run describes its first
/// step, and the `strides` in bytes from each step's operands to the next's.
template <class Run, std::size_t size>
struct Runs {
  /// A step of a launch: its run, and its number in the launch.
  struct Step {
    /// Where the operand is that the run's first step has at `first`.
    template <class Byte>
    QCCL_INLINE Byte* at(Byte* first, std::int32_t stride) const {
      return first + std::int64_t{static_cast<std::int32_t>(number - run.begin)} * stride;
    }

    const Run& run;
    unsigned number;
  };

  QCCL_INLINE Step operator[](unsigned step) const {
    unsigned run = 0;
    while (step - runs[run].begin >= runs[run].steps) ++run;
    return {runs[run], step};
  }

  std::array<Run, size> runs;
};

/// Steps that only encode, or only decode. Their encoded side is aligned to vector_bytes.
struct ConvertArguments {
  struct Run {
    const std::byte* from;
    std::byte* to;
    std::size_t count;
    unsigned begin;
    unsigned steps;
    std::int32_t from_stride;
    std::int32_t to_stride;
  };

  unsigned shift;  ///< The base-2 logarithm of the block size.
  Runs<Run, 48> steps;
};

/// From one FusedStep's operands to the next's. All of a step's encoded terms move together, and so
/// do the other terms of its host.
struct Strides {
  std::int32_t input, encoded, stored, residual, terms, host;

  friend bool operator==(const Strides&, const Strides&) = default;
};

struct FuseArguments {
  /// FusedSteps whose encoded terms are terms[first, last). Their host's follow, up to `end`.
  struct Run {
    std::size_t count;
    const std::byte* input;  ///< The term that is not encoded, or null.
    std::byte* encoded;
    std::byte* stored;
    std::byte* residual;
    unsigned first;
    unsigned last;
    unsigned end;
    unsigned input_at;  ///< The input is added before this term. UINT_MAX if there is none.
    unsigned own_at;    ///< Likewise among the host's terms. UINT_MAX if it is not summed here.
    float divisor;
    float weight;
    unsigned begin;
    unsigned steps;
    Strides strides;
    bool averages;
    bool aligned;  ///< Every encoded term is aligned to vector_bytes.
  };
  using Step = Runs<Run, 18>::Step;

  unsigned shift;
  DTypes dtypes;
  Runs<Run, 18> steps;
  List<const std::byte*, 256> terms;
};

struct ReduceArguments {
  std::byte* to;
  std::size_t count;
  unsigned term_count;
  Op op;
  float weight;
  List<const std::byte*, 256> terms;
};

/// A gather or a scatter, in units of 2^shift bytes.
struct MoveArguments {
  /// A thread moves this many units.
  static constexpr int depth = 4;

  std::byte* view;
  std::byte* flat;
  std::size_t first;
  std::size_t count;
  unsigned shift;
  bool gathers;
  /// Innermost first, starting with the units of a run. Strides are in bytes.
  int dims;
  std::array<Divisor, max_dims + 1> shape;
  std::array<std::int64_t, max_dims + 1> strides;
};

template <std::size_t capacity>
struct DequantizeArguments {
  std::byte* to;
  std::size_t count;
  unsigned shift;  ///< Spans of 2^shift values look up their parameters once, where they can.
  unsigned term_count;
  float divisor;
  List<Codes, capacity> terms;
};

inline constexpr std::size_t listed_codes = 18;

/// Of quantize and observe.
struct QuantizeArguments {
  const std::byte* from;
  std::size_t count;
  unsigned shift;
  DType dtype;
  Codes codes;
  Reach* reach;
};

/// Of calibrate and inspect.
struct ParameterArguments {
  Codes codes;
  const Reach* reach;
  std::uint32_t* faults;
  DType dtype;  ///< Of the values.
};

/// A part of a List's table.
struct FillArguments {
  std::uint64_t* to;
  std::size_t count;
  std::array<std::uint64_t, 500> words;
};

}  // namespace qccl::detail::gpu
