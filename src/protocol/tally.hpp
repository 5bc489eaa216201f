#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/descriptor.hpp"

namespace qccl::detail {

/// What all ranks of a call have said, in a size that does not grow with their number.
///
/// A rank's own tally is its vote. Tallies merge by the maximum of each 64-bit word, which is one
/// small all-reduce. Each word has a rank in its low or high bits, so the maximum also tells whose
/// it is. Merging only ever adds disagreement, so a replayed graph can merge in place, and what one
/// replay found is still there whenever the host looks.
struct Tally {
  /// In a graph NCCL registers some kinds of memory, and is wrong unless all ranks pass that kind.
  enum class Capture : std::uint8_t { none, callers_memory, temporaries };

  /// What a rank says beyond its descriptor.
  struct Extras {
    /// Tells apart communicators that share a connection.
    std::uint64_t communicator = 0;
    /// A hash of the counts or layouts of all parts, where every rank knows them.
    std::uint64_t parts = 0;
    /// Whether it is about to ask its peers for their sizes.
    bool learns = false;
    Capture capture = Capture::none;
  };

  static Tally of(const Statement& statement, const Extras& extras);

  /// Whether the call may go ahead. It errs only towards true on a tally that is being merged.
  bool unanimous() const;
  /// Why it may not. `own` is this rank's rejection, if it has one, which it reports in full.
  std::string verdict(const std::optional<Statement>& own = {}) const;

  /// The highest value that any rank has for a field, and the complement of the lowest.
  struct Extremes {
    std::uint64_t highest, lowest;
  };
  /// For each of `fields`, and then of the Extras.
  std::array<Extremes, std::tuple_size_v<decltype(fields)> + 4> extremes;
  /// In its high half, 1 if a kernel has found a bad scale or zero point.
  std::uint64_t fault;
  /// For all_to_all, the sum of the descriptors' balances.
  std::uint64_t imbalance;
  /// The start of the lowest rejecting rank's reason, six characters a word.
  std::array<std::uint64_t, 66> rejection;
};

inline constexpr std::size_t tally_words = sizeof(Tally) / sizeof(std::uint64_t);

}  // namespace qccl::detail
