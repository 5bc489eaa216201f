#pragma once

#include <string>
#include <vector>

#include "torch/quantizer.hpp"

namespace qccl::pytorch {

/// A sender's account of one tensor of a parcel.
struct Entry {
  Label label;
  at::ScalarType dtype{};
  c10::DimVector shape;
  /// The first tensor with the very same elements, which may be this one. Only that one travels.
  std::size_t first = 0;
  /// Whether it travels in the call's format.
  bool lossy = false;
  /// For a quantized dtype.
  Parameters::Header header;
};

/// What goes ahead of a parcel, so that a receiver can check its own before anything is written.
using Manifest = std::vector<Entry>;

std::string text_of(const Manifest& manifest);
/// Throws TransportError if `sender` has not sent a manifest.
Manifest manifest_in(std::string_view text, int sender);

/// Throws ArgumentError with the first difference in names, descriptions, dtypes or shapes.
void check_alike(int sender, const Manifest& sent, int receiver, const Manifest& expected);

}  // namespace qccl::pytorch
