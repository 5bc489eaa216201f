#pragma once

#include <cstddef>
#include <memory>

#include "quantized/device_stream.hpp"

// A view's parameters as a codec takes them. The views here are well formed and quantized.
namespace qccl::detail {

/// Codes whose parameters lie end to end, for as many groups as `grouping` has.
Codes codes_of(const Layout& layout, const Grouping& grouping, std::byte* data,
               std::byte* parameters);

/// Copies the parameters of `view` into `to`, from group `first` on. Group 0 follows the last.
void read_parameters(Codec& codec, const QuantizedView& view, std::size_t first, const Codes& to,
                     Launch launch);

/// Copies those of `from` into `view`, from group `first` on.
void write_parameters(Codec& codec, const Codes& from, const QuantizedView& view, std::size_t first,
                      Launch launch);

/// The codes of a view, with a contiguous copy of its parameters if any of them is strided. If its
/// data is strided, point `data` at a contiguous copy before use.
struct HeldCodes {
  HeldCodes(const DeviceStream& on, const Layout& layout, const QuantizedView& view);

  std::shared_ptr<std::byte> copy;
  Codes codes;
};

/// Throws ArgumentError, naming the index and the value, for the first parameter that is not finite
/// in fp32, or integer zero point that is outside the range of the codes.
void check_parameters(const DeviceStream& on, Codes codes, const Name& name);

}  // namespace qccl::detail
