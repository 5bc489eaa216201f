#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/agreement.hpp"
#include "engine/payload.hpp"

namespace qccl::detail {

/// Whether a slot that is sent in a plan's first round goes with the agreement.
bool fits_envelope(const Team& team, const Plan& plan, const Payload& payload, const Slot& slot);

/// Finds each slot of a plan a place, chunk by chunk: its envelope, its home, or staging memory.
class Slots {
 public:
  /// `depth` chunks of `chunk` elements are under way at a time.
  Slots(const CallContext& context, const Plan& plan, const Payload& payload,
        const Agreement* carrier, std::size_t chunk, std::size_t depth);

  /// Whether the agreement has done the slot's transfers of the first round.
  bool carried(int slot) const { return places_[slot].carried; }
  /// Whether a received slot is sent on, and so must be in this rank's memory.
  bool forwarded(int slot) const { return places_[slot].sent; }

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

  /// Takes over the places of chunk `index - depth`, which has finished.
  void place(std::size_t index);
  /// Moves a slot to memory that a peer has lent.
  void relocate(std::size_t index, int slot, std::byte* address) {
    addresses_[row(index) + slot] = address;
  }

  Chunk chunk(std::size_t index) const {
    return {plan_, chunk_, index, std::span(addresses_).subspan(row(index), places_.size())};
  }

 private:
  struct Place {
    /// Its room in staging memory, in the latest chunk to be placed.
    std::byte* staged = nullptr;
    std::byte* envelope = nullptr;
    bool carried = false;
    bool sent = false;
    /// It has been sent with the agreement, and nothing else needs it.
    bool spent = false;
  };

  std::size_t bytes(std::size_t index, int slot) const;
  /// Leaves a bundle in the caller's memory only if it is all there, end to end.
  void keep_together(std::size_t index, Run run);
  std::size_t row(std::size_t index) const { return index % depth_ * places_.size(); }

  const Plan& plan_;
  const Payload& payload_;
  std::size_t chunk_, depth_;
  bool use_homes_;
  std::vector<Place> places_;
  std::vector<std::byte*> addresses_;
  std::byte* staging_ = nullptr;
  std::size_t stride_ = 0;
};

}  // namespace qccl::detail
