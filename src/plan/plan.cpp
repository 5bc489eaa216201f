#include "plan/plan.hpp"

#include <utility>

#include "support/memory.hpp"

namespace qccl::detail {
namespace {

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
    return store(round + 1, receive(round, {range, home, encoded, peer}));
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
    const auto first = static_cast<int>(plan_.slots.size());
    for (int peer = 0; peer < ranks_.size; ++peer) {
      if (peer != ranks_.rank) receive(0, {range, Home::none, encoded, peer});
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
    return static_cast<int>(plan_.slots.size()) - 1;
  }

  void step(std::size_t round, const Step& step) { plan_.rounds[round].steps.push_back(step); }

  Plan finish() { return std::move(plan_); }

 private:
  int receive(std::size_t round, const Slot& slot) {
    const int index = add(slot);
    plan_.rounds[round].receives.push_back({slot.origin, index});
    return index;
  }

  Ranks ranks_;
  Plan plan_;
};

}  // namespace

Range shard_of(std::size_t count, int owner, int owners) {
  const std::size_t granules = ceil_div(count, granule);
  const auto start = [&](int rank) {
    const auto r = static_cast<std::size_t>(rank), n = static_cast<std::size_t>(owners);
    return std::min(count, (granules / n * r + std::min(r, granules % n)) * granule);
  };
  return {start(owner), start(owner + 1) - start(owner)};
}

Plan plan::local(std::size_t count) {
  Builder b({0, 1}, 1, 1);
  b.step(0, {.count = count, .input = 0, .output = 0});
  return b.finish();
}

Plan plan::all_reduce(Ranks ranks, std::size_t count, Route route, Encoded encoded) {
  if (route == Route::direct) {
    Builder b(ranks, 2, ranks.size, Carry::alike);
    if (ranks.size > 1) b.send_to_all(0, b.offer({0, count}, encoded.inputs));
    b.collect({0, count}, encoded.inputs, 0);
    return b.finish();
  }
  Builder b(ranks, 3, 3 * ranks.size);
  const Range mine = b.scatter(count, encoded.inputs);
  const int result = b.add({mine, Home::output, encoded.results, ranks.rank});
  b.collect(mine, encoded.inputs, mine.offset, result);
  b.send_to_all(1, result);
  b.each_peer(
      [&](int peer) { b.deliver(1, peer, shard_of(count, peer, ranks.size), encoded.results); });
  return b.finish();
}

Plan plan::reduce(Ranks ranks, std::size_t count, int root, Route route, bool encoded) {
  if (route == Route::direct) {
    Builder b(ranks, 2, ranks.size, Carry::alike);
    if (ranks.rank == root) {
      b.collect({0, count}, encoded, 0);
    } else {
      b.send(0, root, b.offer({0, count}, encoded));
    }
    return b.finish();
  }
  Builder b(ranks, 3, 3 * ranks.size);
  const Range mine = b.scatter(count, encoded);
  if (ranks.rank == root) {
    b.collect(mine, encoded, mine.offset);
    b.each_peer([&](int peer) { b.deliver(1, peer, shard_of(count, peer, ranks.size), false); });
  } else {
    const int result = b.add({mine, Home::none, false, ranks.rank});
    b.collect(mine, encoded, {}, result);
    b.send(1, root, result);
  }
  return b.finish();
}

Plan plan::broadcast(Ranks ranks, std::size_t count, int root, Route route, bool encoded) {
  if (route == Route::direct) {
    Builder b(ranks, 2, 1, Carry::alike);
    if (ranks.rank == root) {
      b.send_to_all(0, b.offer({0, count}, encoded, 0));
    } else {
      b.deliver(0, root, {0, count}, encoded);
    }
    return b.finish();
  }
  // The root deals out shards, which the others pass among themselves unchanged.
  Builder b(ranks, 3, ranks.size);
  const auto shard = [&](int rank) {
    return shard_of(count, rank < root ? rank : rank - 1, ranks.size - 1);
  };
  if (ranks.rank == root) {
    b.each_peer(
        [&](int peer) { b.send(0, peer, b.offer(shard(peer), encoded, shard(peer).offset)); });
  } else {
    const int mine = b.deliver(0, root, shard(ranks.rank), encoded);
    b.each_peer([&](int peer) {
      if (peer == root) return;
      b.send(1, peer, mine);
      b.deliver(1, peer, shard(peer), encoded);
    });
  }
  return b.finish();
}

Plan plan::reduce_scatter(Ranks ranks, std::span<const Range> parts, bool encoded) {
  Builder b(ranks, 2, 2 * ranks.size);
  b.each_peer([&](int peer) { b.send(0, peer, b.offer(parts[peer], encoded)); });
  b.collect(parts[ranks.rank], encoded, 0);
  return b.finish();
}

Plan plan::all_gather(Ranks ranks, std::span<const Range> parts, bool encoded) {
  Builder b(ranks, 2, ranks.size, Carry::alike);
  const Range mine = parts[ranks.rank];
  b.send_to_all(0, b.offer({0, mine.count}, encoded, mine.offset));
  b.each_peer([&](int peer) { b.deliver(0, peer, parts[peer], encoded); });
  return b.finish();
}

Plan plan::all_to_all(Ranks ranks, std::span<const Range> sent, std::span<const Range> received,
                      std::size_t encode_from, bool in_place) {
  Builder b(ranks, 2, 2 * ranks.size);
  // In place, a part cannot arrive in memory that is still being sent.
  const Home home = in_place ? Home::none : Home::output;
  b.each_peer([&](int peer) {
    b.send(0, peer, b.offer(sent[peer], sent[peer].count >= encode_from));
    b.deliver(0, peer, received[peer], received[peer].count >= encode_from, home);
  });
  const Range mine = sent[ranks.rank];
  b.step(1, {.count = mine.count, .input = mine.offset, .output = received[ranks.rank].offset});
  return b.finish();
}

Plan plan::native(Ranks ranks, std::span<const Range> parts, int root) {
  Builder b(ranks, 2, static_cast<int>(parts.size()) + 1);
  for (const Range part : parts) {
    Native native{b.offer(part, false), {}, root++};
    if (native.root < 0 || native.root == ranks.rank) {
      native.to = b.store(1, b.add({{0, part.count}, Home::output, false, ranks.rank}));
    }
    b.delegate(native);
  }
  return b.finish();
}

Plan plan::send(Ranks ranks, std::size_t count, int root, bool encoded) {
  Builder b(ranks, 2, 1);
  if (ranks.rank == root) {
    b.send(0, 1 - root, b.offer({0, count}, encoded));
  } else {
    b.deliver(0, root, {0, count}, encoded);
  }
  return b.finish();
}

}  // namespace qccl::detail
