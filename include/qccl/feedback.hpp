#pragma once

#include <cstddef>
#include <iosfwd>
#include <memory>
#include <span>
#include <vector>

#include "qccl/tensor.hpp"

namespace qccl {

namespace detail {
class Codec;
struct Residual;
}  // namespace detail

/// What quantization has dropped from one tensor's all_reduce or reduce_scatter, to be added to the
/// next. It is fp32, in the input's units, and takes its size and device from its first call.
class ErrorFeedback {
 public:
  ErrorFeedback() = default;
  /// Keeps the residual in the caller's memory, which is on the device of the tensors that it will
  /// serve. The caller then reads and saves it too: `values` and `save` throw ArgumentError.
  explicit ErrorFeedback(std::span<float> residual)
      : borrowed_(residual.empty() ? nullptr : residual.data()), count_(residual.size()) {}
  ErrorFeedback(ErrorFeedback&&) noexcept;
  ErrorFeedback& operator=(ErrorFeedback&&) noexcept;

  /// The number of values, 0 before the first use.
  std::size_t count() const { return count_; }

  /// A copy of the residual. No call may be using it.
  std::vector<float> values() const;

  /// Writes the versioned form of docs/api.md. Throws ArgumentError if the stream fails.
  void save(std::ostream& out) const;

  /// Reads what `save` wrote. Throws ArgumentError if that is cut short, damaged or too new.
  static ErrorFeedback load(std::istream& in);

 private:
  friend detail::Residual;

  std::shared_ptr<detail::Codec> codec_;
  std::shared_ptr<std::byte> memory_;
  float* borrowed_ = nullptr;
  std::size_t count_ = 0;
  /// Of the last call.
  Stream stream_ = nullptr;
};

}  // namespace qccl
