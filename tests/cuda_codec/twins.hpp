#pragma once

#include <array>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "codec/codec.hpp"

namespace qccl::test {

using Bytes = std::vector<std::byte>;

inline constexpr std::array value_dtypes{DType::float32, DType::float16, DType::bfloat16};

/// Seeded choices and values.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  std::size_t below(std::size_t bound) { return engine_() % bound; }
  bool one_in(std::size_t odds) { return below(odds) == 0; }
  template <class Choices>
  auto pick(const Choices& choices) {
    return choices[below(choices.size())];
  }

  Bytes bytes(std::size_t size);
  /// A count that is often next to a size at which a kernel changes its ways.
  std::size_t count();
  /// Values of fp32, fp16 or bf16. If `wild`, also huge, subnormal, Inf and any NaN.
  Bytes values(DType dtype, std::size_t count, bool wild);

 private:
  std::mt19937_64 engine_;
};

/// The codec under test.
struct Subject {
  detail::Codec& codec;
  Stream stream = nullptr;
  /// Runs the body, which enqueues one operation.
  std::function<void(const std::function<void()>&)> enqueue = [](const auto& body) { body(); };
};

/// Buffers with equal contents on the CPU codec and on the subject.
class Twins {
 public:
  /// One codec's side of an operation.
  struct Side {
    std::byte* operator[](std::size_t buffer) const { return buffers[buffer]; }

    detail::Codec& codec;
    detail::Launch launch;
    std::vector<std::byte*> buffers;
  };

  /// Half of all twins have only aligned buffers, as the lean kernels need.
  Twins(const Subject& subject, Dice& dice)
      : subject_(subject), dice_(dice), aligned_(dice.one_in(2)) {}

  /// Returns the buffer's number. It starts at some multiple of `alignment`. It ends either where
  /// its allocation does, for a sanitizer to watch, or before a guard.
  std::size_t add(const Bytes& contents, std::size_t alignment = 1);
  /// The same for an output.
  std::size_t add(std::size_t size) { return add(dice_.bytes(size)); }

  /// Runs the operation on both sides. Throws std::runtime_error unless all buffers then agree.
  void compare(const std::string& what, const std::function<void(const Side&)>& operation);

 private:
  struct Buffer {
    Bytes host;
    std::shared_ptr<std::byte> device;
    std::size_t offset;
  };

  const Subject& subject_;
  Dice& dice_;
  bool aligned_;
  std::vector<Buffer> buffers_;
};

/// Compares one family of operations with the CPU codec's, on seeded cases.
struct Comparison {
  const char* name;
  void (*run)(const Subject&, Dice&);
};

void compare_fuse(const Subject&, Dice&);
void compare_long_lists(const Subject&, Dice&);
void compare_equalizer(const Subject&, Dice&);
void compare_reduce(const Subject&, Dice&);
void compare_strided(const Subject&, Dice&);
void compare_dequantize(const Subject&, Dice&);
void compare_quantize(const Subject&, Dice&);
void compare_parameters(const Subject&, Dice&);

inline constexpr std::array<Comparison, 8> comparisons{{
    {"fuse", compare_fuse},
    {"long lists of steps and terms", compare_long_lists},
    {"equalize, restore and rescale", compare_equalizer},
    {"reduce", compare_reduce},
    {"gather and scatter", compare_strided},
    {"dequantize", compare_dequantize},
    {"quantize", compare_quantize},
    {"observe, calibrate and inspect", compare_parameters},
}};

}  // namespace qccl::test
