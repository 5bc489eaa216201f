#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/agreement.hpp"
#include "engine/call.hpp"
#include "tensor/aliasing.hpp"

// Checks that dense and quantized calls share. Each throws ArgumentError.
namespace qccl::detail {

/// A list of dense tensors, taken as one.
struct Flat {
  Flat() = default;
  /// Checks the views, for writing too if `output`.
  Flat(const Team& team, std::span<const TensorView> views, bool output);

  /// Adds the views, the first at `position`.
  void add_to(Aliasing& aliasing, std::size_t position) const;

  std::span<const TensorView> views;
  bool output = false;
  std::size_t count = 0;
  /// Unknown if the list has no views, or none but the default one.
  std::optional<DType> dtype;
  std::optional<Device> device;
};

/// Fills in the fields of the descriptor that come from the call itself, and checks its options.
void describe(const Team& team, const Call& call, Descriptor& descriptor);

/// The root within the team: for send and recv, the sender.
inline int root_of(const Call& call) { return call.point_to_point() ? 0 : call.root; }

/// Each rank's range of a tensor of `total` elements, from the option called `option`.
std::vector<Range> parts_of(std::span<const std::size_t> counts, std::string_view option,
                            std::size_t total, std::string_view tensor, int ranks);

}  // namespace qccl::detail
