#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codec/arrangement.hpp"
#include "communicator/exactness.hpp"
#include "qccl/equalizer.hpp"

namespace qccl::detail {

/// How a call with an Equalizer arranges its list: each tensor's format, place and scales. It
/// depends only on what the ranks must agree on.
struct ListLayout {
  /// The tensors of one format, as a range of the arranged values of one part.
  struct Section {
    Format format;
    std::size_t start, size;
  };

  /// `shards` is one part of the list. Throws ArgumentError if `settings` does not fit it.
  ListLayout(const Team& team, const Signature& call, std::span<const TensorView> shards,
             std::span<const Equalizer::Tensor> settings);

  bool lossy() const { return !sections.empty() && sections.back().format != exact; }

  /// The exact section is first, if there is one.
  std::vector<Section> sections;
  std::vector<ArrangedTensor> tensors;
  /// The values in one part of the list.
  std::size_t part_count = 0;
  /// The entries of Scales.
  std::size_t entries = 1;
  /// Whether any tensor has scales.
  bool scaled = false;
  /// Of all the above.
  std::uint64_t hash = 0;
};

}  // namespace qccl::detail
