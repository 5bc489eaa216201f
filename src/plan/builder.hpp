#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "plan/plan.hpp"

namespace qccl::detail {

/// The most elements of any of the items' ranges.
template <class Items, class RangeOf = std::identity>
std::size_t longest_of(const Items& items, RangeOf range_of = {}) {
  std::size_t longest = 0;
  for (const auto& item : items) longest = std::max(longest, std::invoke(range_of, item).count);
  return longest;
}

/// The moves that plans are made of.
class Builder {
 public:
  Builder(Ranks ranks, std::size_t rounds, std::size_t longest, Carry carry = Carry::per_peer)
      : ranks_(ranks) {
    plan_.longest = longest;
    plan_.carry = carry;
    plan_.most.peers = ranks.peers();
    plan_.rounds.resize(rounds);
  }

  Bounds& most() { return plan_.most; }

  /// Declares that some rank may have this many more slots of one kind.
  void allow(std::size_t slots, SlotKind kind) {
    (kind == SlotKind::raw ? most().raw_slots : most().other_slots) += slots;
    plan_.slots.reserve(most().other_slots + most().raw_slots);
  }

  /// Calls `visit` with each other rank. Starting from the next one spreads the load.
  template <class Visit>
  void each_peer(Visit visit) const {
    for (int i = 1; i < ranks_.size; ++i) visit((ranks_.rank + i) % ranks_.size);
  }

  /// Stages a range of the input. `keep` also puts it, as peers will see it, in the output.
  int offer(Range range, SlotKind kind, std::optional<std::size_t> keep = {}) {
    return offer({range, Home::input, kind, ranks_.rank}, keep);
  }

  int offer(const Slot& slot, std::optional<std::size_t> keep = {}) {
    step(0, {.count = slot.range.count,
             .input = slot.range.offset,
             .output = keep,
             .fills = next_slot()});
    return add(slot);
  }

  void send(std::size_t round, int peer, int slot) {
    plan_.rounds[round].sends.push_back({peer, slot});
  }

  void send_to_all(std::size_t round, int slot) {
    each_peer([&](int peer) { send(round, peer, slot); });
  }

  /// Receives a range of the output in `round` and stores it in the next.
  int deliver(std::size_t round, int peer, Range range, SlotKind kind, Home home = Home::output) {
    return store(round + 1, receive(round, peer, {range, home, kind, peer}));
  }

  int store(std::size_t round, int slot) {
    const Range range = plan_.slots[slot].range;
    step(round, {.count = range.count, .sources = {slot, 1}, .output = range.offset});
    return slot;
  }

  /// Receives a range of every peer's input and reduces it, with ours, in round 1.
  void collect(Range range, SlotKind kind, std::optional<std::size_t> output,
               std::optional<int> fills = {}) {
    const int first = next_slot();
    for (int peer = 0; peer < ranks_.size; ++peer) {
      if (peer != ranks_.rank) receive(0, peer, {range, Home::none, kind, peer});
    }
    step(1, {range.count, {first, ranks_.size - 1, ranks_.rank}, range.offset, output, fills});
  }

  /// Trades a range of the input with every peer, encoded, and reduces all of them in round 1. Ours
  /// counts as the peers see it, so that all get the same bits.
  void collect_alike(Range range) {
    const int first = next_slot();
    for (int rank = 0; rank < ranks_.size; ++rank) {
      if (rank == ranks_.rank) {
        send_to_all(0, offer(range, SlotKind::encoded));
      } else {
        receive(0, rank, {range, Home::none, SlotKind::encoded, rank});
      }
    }
    step(1, {.count = range.count, .sources = {first, ranks_.size}, .output = range.offset});
  }

  int add(const Slot& slot) {
    plan_.slots.push_back(slot);
    return next_slot() - 1;
  }

  void step(std::size_t round, const Step& step) { plan_.rounds[round].steps.push_back(step); }

  int receive(std::size_t round, int peer, const Slot& slot) {
    plan_.rounds[round].receives.push_back({peer, next_slot()});
    return add(slot);
  }

  int next_slot() const { return static_cast<int>(plan_.slots.size()); }

  Plan finish() { return std::move(plan_); }

 private:
  Ranks ranks_;
  Plan plan_;
};

}  // namespace qccl::detail
