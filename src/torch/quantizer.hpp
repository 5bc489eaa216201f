#pragma once

#include <cstdint>

#include "torch/task.hpp"

// Tensors of the dtypes qint8, quint8 and qint32, whose scales and zero points are not in their
// memory but in a quantizer. Other tensors on the same memory have quantizers of their own, so an
// output that has such aliases is refused unless its parameters stay as they are.
namespace qccl::pytorch {

/// A quantizer's parameters, as tensors on the device of the codes.
struct Parameters {
  /// What a receiver must learn of them before they can arrive.
  struct Header {
    /// Negative for one scale in all.
    std::int64_t axis = -1;
    /// Per-channel zero points may be floats, and then the scales are float32.
    bool floats = false;
    /// A hash of the parameters, by which a receiver knows whether they are those that it has.
    std::uint64_t digest = 0;

    bool operator==(const Header&) const = default;
  };

  /// Throws ArgumentError if the tensor is a placeholder.
  static Parameters of(const at::Tensor& tensor);
  static Parameters for_receiving(const at::Tensor& tensor, Header header);

  void give_to(const at::Tensor& tensor) const;

  Header header;
  at::Tensor scale, zero_point;
};

/// Why the tensor cannot be sent, or null.
const char* quantizer_defect(const at::Tensor& tensor);

/// The memory of a quantized tensor, as plain integers.
at::Tensor codes_in(const at::Tensor& tensor);

/// Throws ArgumentError if another tensor has the same memory.
void check_no_aliases(const at::Tensor& output);
/// Likewise, if that one would be left to read the arriving codes with the old parameters.
void check_can_take(const at::Tensor& output, Parameters::Header arriving);

/// Gives `output` the codes and parameters of `source`, or throws ArgumentError.
void assign_quantized(const at::Tensor& output, const at::Tensor& source);

}  // namespace qccl::pytorch
