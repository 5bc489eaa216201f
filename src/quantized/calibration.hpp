#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "quantized/parameters.hpp"

namespace qccl::detail {

/// Chooses a tensor's parameters a stretch at a time, which bounds the memory for its groups'
/// reach. A stretch is some bands, so it has all the elements of its groups.
class Calibration {
 public:
  /// The memory that a group takes, at most.
  static constexpr std::size_t bytes_a_group = sizeof(Reach) + 2 * sizeof(double);

  struct Stretch {
    /// Of the elements.
    std::size_t first, count;
    std::size_t first_group;
    /// Its fresh parameters. Value 0 is the stretch's first.
    Codes codes;
    /// Of each group.
    Reach* reach;
  };

  /// A stretch has about `bands` bands of `grouping`, or all if the tensor's groups repeat.
  Calibration(const DeviceStream& on, const Layout& layout, const Grouping& grouping,
              std::size_t bands);

  /// At least one, since a tensor with no groups may still have a tensor scale.
  std::size_t stretches() const {
    return std::max<std::size_t>(ceil_div(grouping_.bands(), bands_), 1);
  }
  /// Of the memory that the calls below share.
  std::size_t bytes() const;

  /// Starts a stretch, with a reach of zero.
  Stretch open(std::size_t index, std::byte* memory) const;

  /// Chooses the tensor scale, which all stretches then have, from the reach of `groups` groups
  /// that hold all the elements.
  void choose_tensor_scale(const Reach* reach, std::size_t groups, std::byte* memory,
                           std::uint32_t* faults) const;
  /// Or gives them this one.
  void give_tensor_scale(float scale, std::byte* memory) const;

 private:
  std::size_t reach_bytes() const;

  const DeviceStream& on_;
  const Layout& layout_;
  Grouping grouping_;
  std::size_t bands_;
};

}  // namespace qccl::detail
