#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "engine/agreement.hpp"
#include "engine/payload.hpp"
#include "engine/pipeline_shape.hpp"

namespace qccl::detail {

/// Finds each slot of a plan a place, chunk by chunk: its envelope, its home, or staging memory.
class Slots {
 public:
  Slots(const CallContext& context, const Plan& plan, const Payload& payload,
        const Agreement* carrier, const PipelineShape& shape);

  /// Whether the agreement has done the slot's transfers of the first round.
  bool carried(int slot) const { return places_[slot].carried; }
  /// Whether a received slot is sent on, and so must be in this rank's memory.
  bool forwarded(int slot) const { return places_[slot].sent; }
  /// Whether any slot may need staging memory.
  bool stages() const { return std::ranges::any_of(places_, &Place::stages); }

  /// Consecutive slots that travel as one message, which starts at the first one's address.
  struct Run {
    int first;
    int count;
  };

  /// Calls `visit(peer, run)` for each message of a round's sends or receives.
  template <class Visit>
  void each_message(std::span<const Transfer> transfers, Visit visit) const {
    for (auto next = transfers.begin(); next != transfers.end();) {
      const auto [peer, first] = *next++;
      int count = 1;
      for (; payload_.bundles && next != transfers.end() && next->peer == peer; ++next) ++count;
      visit(peer, Run{first, count});
    }
  }

  /// The length of a message of chunk `index`, with the padding between its slots.
  std::size_t bytes(std::size_t index, Run run) const;

  /// Sets the address of each slot of chunk `index`, whose staging memory starts at `room`.
  void place(std::size_t index, std::byte* room, std::vector<std::byte*>& addresses);

 private:
  struct Place {
    /// Its room in staging memory, in the latest chunk to be placed.
    std::byte* staged = nullptr;
    std::byte* envelope = nullptr;
    bool carried = false;
    bool sent = false;
    /// It has been sent with the agreement, and nothing else needs it.
    bool spent = false;
    bool stages = false;
  };

  std::size_t bytes(std::size_t index, int slot) const;
  /// The caller's memory that stands in for part of a slot, or null.
  std::byte* home(std::size_t slot, Range part) const;
  /// Leaves a bundle in the caller's memory only if it is all there, end to end.
  void keep_together(std::size_t index, Run run, std::span<std::byte*> addresses) const;

  const Plan& plan_;
  const Payload& payload_;
  std::size_t chunk_;
  bool use_homes_;
  std::vector<Place> places_;
};

}  // namespace qccl::detail
