#pragma once

#include <optional>
#include <utility>

#include "plan/plan.hpp"

namespace qccl::detail {

/// The moves that plans are made of.
class Builder {
 public:
  Builder(Ranks ranks, std::size_t rounds, int max_slots, Carry carry = Carry::per_peer)
      : ranks_(ranks) {
    plan_.carry = carry;
    plan_.max_peers = static_cast<std::size_t>(ranks.size - 1);
    plan_.rounds.resize(rounds);
    plan_.max_slots = static_cast<std::size_t>(max_slots);
    plan_.slots.reserve(plan_.max_slots);
  }

  /// Calls `visit` with each other rank. Starting from the next one spreads the load.
  template <class Visit>
  void each_peer(Visit visit) const {
    for (int i = 1; i < ranks_.size; ++i) visit((ranks_.rank + i) % ranks_.size);
  }

  /// Stages a range of the input. `keep` also puts it, as peers will see it, in the output.
  int offer(Range range, bool encoded, std::optional<std::size_t> keep = {}) {
    const int slot = add({range, Home::input, encoded, ranks_.rank});
    step(0, {.count = range.count, .input = range.offset, .output = keep, .fills = slot});
    return slot;
  }

  void send(std::size_t round, int peer, int slot) {
    plan_.rounds[round].sends.push_back({peer, slot});
  }

  void send_to_all(std::size_t round, int slot) {
    each_peer([&](int peer) { send(round, peer, slot); });
  }

  /// Receives a range of the output in `round` and stores it in the next.
  int deliver(std::size_t round, int peer, Range range, bool encoded, Home home = Home::output) {
    return deliver(round, peer, {range, home, encoded, peer});
  }

  int deliver(std::size_t round, int peer, const Slot& slot) {
    return store(round + 1, receive(round, peer, slot));
  }

  int store(std::size_t round, int slot) {
    const Range range = plan_.slots[slot].range;
    step(round, {.count = range.count, .first = slot, .sources = 1, .output = range.offset});
    return slot;
  }

  void delegate(const Native& native) { plan_.rounds[0].natives.push_back(native); }

  /// Receives a range of every peer's input and reduces it, with ours, in round 1.
  void collect(Range range, bool encoded, std::optional<std::size_t> output,
               std::optional<int> fills = {}) {
    const int first = next_slot();
    for (int peer = 0; peer < ranks_.size; ++peer) {
      if (peer != ranks_.rank) receive(0, peer, {range, Home::none, encoded, peer});
    }
    step(1, {range.count, first, ranks_.size - 1, ranks_.rank, range.offset, output, fills});
  }

  /// Sends each peer its shard of the input, and returns ours.
  Range scatter(std::size_t count, bool encoded) {
    each_peer([&](int peer) { send(0, peer, offer(shard_of(count, peer, ranks_.size), encoded)); });
    return shard_of(count, ranks_.rank, ranks_.size);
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

  void bound(std::size_t max_slots, std::size_t max_peers) {
    plan_.max_slots = max_slots;
    plan_.max_peers = max_peers;
  }

  Plan finish() { return std::move(plan_); }

 private:
  Ranks ranks_;
  Plan plan_;
};

}  // namespace qccl::detail
