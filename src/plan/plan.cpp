#include "plan/plan.hpp"

#include <bit>

#include "plan/builder.hpp"
#include "support/memory.hpp"

namespace qccl::detail {

Range shard_of(std::size_t count, int owner, int owners) {
  const std::size_t granules = ceil_div(count, granule);
  const auto start = [&](int rank) {
    const auto r = static_cast<std::size_t>(rank), n = static_cast<std::size_t>(owners);
    return std::min(count, (granules / n * r + std::min(r, granules % n)) * granule);
  };
  return {start(owner), start(owner + 1) - start(owner)};
}

namespace {

/// Gives each rank but the root its shard. The whole tensor passes through the root's link once,
/// and a shard of its own would add to that.
auto shards_without(int root, Ranks ranks, std::size_t count) {
  return [=](int rank) { return shard_of(count, rank < root ? rank : rank - 1, ranks.size - 1); };
}

}  // namespace

Plan plan::local(std::size_t count) {
  Builder b({0, 1}, 1, count);
  b.step(0, {.count = count, .input = 0, .output = 0});
  return b.finish();
}

Plan plan::all_reduce(Ranks ranks, std::size_t count, Route route, SlotKinds kinds) {
  if (route == Route::direct) {
    Builder b(ranks, 2, count, Carry::alike);
    b.allow(ranks.size, kinds.inputs);
    if (kinds.inputs == SlotKind::encoded) {
      b.collect_alike({0, count});
    } else {
      if (ranks.size > 1) b.send_to_all(0, b.offer({0, count}, kinds.inputs));
      b.collect({0, count}, kinds.inputs, 0);
    }
    return b.finish();
  }
  Builder b(ranks, 3, shard_of(count, 0, ranks.size).count);
  b.allow(2 * ranks.peers(), kinds.inputs);
  // A shard's result arrives where its input has left from.
  const bool reuses = kinds.results == kinds.inputs;
  b.allow(reuses ? 1 : ranks.size, kinds.results);
  int offered = b.next_slot();
  b.each_peer(
      [&](int peer) { b.send(0, peer, b.offer(shard_of(count, peer, ranks.size), kinds.inputs)); });
  const Range mine = shard_of(count, ranks.rank, ranks.size);
  const int result = b.add({mine, Home::output, kinds.results, ranks.rank});
  b.collect(mine, kinds.inputs, mine.offset, result);
  b.send_to_all(1, result);
  b.each_peer([&](int peer) {
    Slot theirs{shard_of(count, peer, ranks.size), Home::output, kinds.results, peer};
    if (reuses) theirs.follows = offered++;
    b.store(2, b.receive(1, peer, theirs));
  });
  return b.finish();
}

Plan plan::reduce(Ranks ranks, std::size_t count, int root, Route route, SlotKind kind) {
  if (route == Route::direct) {
    Builder b(ranks, 2, count, Carry::alike);
    b.allow(ranks.size, kind);
    if (ranks.rank == root) {
      b.collect({0, count}, kind, 0);
    } else {
      b.send(0, root, b.offer({0, count}, kind));
    }
    return b.finish();
  }
  Builder b(ranks, 3, shard_of(count, 0, ranks.size - 1).count);
  b.allow(2 * ranks.peers(), kind);
  if (kind != SlotKind::raw) b.allow(ranks.peers(), SlotKind::raw);
  const auto shard = shards_without(root, ranks, count);
  b.each_peer([&](int peer) {
    if (peer != root) b.send(0, peer, b.offer(shard(peer), kind));
  });
  if (ranks.rank == root) {
    b.each_peer([&](int peer) { b.deliver(1, peer, shard(peer), SlotKind::raw); });
  } else {
    const Range mine = shard(ranks.rank);
    const int result = b.add({mine, Home::none, SlotKind::raw, ranks.rank});
    b.collect(mine, kind, {}, result);
    b.send(1, root, result);
  }
  return b.finish();
}

Plan plan::broadcast(Ranks ranks, std::size_t count, int root, Route route, SlotKind kind) {
  if (route == Route::direct) {
    Builder b(ranks, 2, count, Carry::alike);
    b.allow(1, kind);
    if (ranks.rank == root) {
      b.send_to_all(0, b.offer({0, count}, kind, 0));
    } else {
      b.deliver(0, root, {0, count}, kind);
    }
    return b.finish();
  }
  // The root deals out shards, which the others pass among themselves unchanged.
  Builder b(ranks, 3, shard_of(count, 0, ranks.size - 1).count);
  b.allow(ranks.peers(), kind);
  const auto shard = shards_without(root, ranks, count);
  if (ranks.rank == root) {
    b.each_peer([&](int peer) { b.send(0, peer, b.offer(shard(peer), kind, shard(peer).offset)); });
  } else {
    const int mine = b.deliver(0, root, shard(ranks.rank), kind);
    b.each_peer([&](int peer) {
      if (peer == root) return;
      b.send(1, peer, mine);
      b.deliver(1, peer, shard(peer), kind);
    });
  }
  return b.finish();
}

Plan plan::broadcast_tree(Ranks ranks, std::size_t count, int root, SlotKind kind) {
  // Nodes count from 1 at the root, so that the children of n are 2n and 2n + 1.
  const auto level = [](int node) -> std::size_t {
    return std::bit_width(static_cast<unsigned>(node)) - 1;
  };
  const auto rank_of = [&](int node) { return (root + node - 1) % ranks.size; };
  const int node = (ranks.rank - root + ranks.size) % ranks.size + 1;
  Builder b(ranks, level(ranks.size) + 1, count, Carry::never);
  b.allow(1, kind);
  b.most().peers = 2;
  const int slot = node == 1 ? b.offer({0, count}, kind, 0)
                             : b.deliver(level(node) - 1, rank_of(node / 2), {0, count}, kind);
  for (const int child : {2 * node, 2 * node + 1}) {
    if (child <= ranks.size) b.send(level(node), rank_of(child), slot);
  }
  return b.finish();
}

Plan plan::reduce_scatter(Ranks ranks, std::span<const Range> parts, SlotKind kind) {
  Builder b(ranks, 2, longest_of(parts));
  b.allow(2 * ranks.peers(), kind);
  b.each_peer([&](int peer) { b.send(0, peer, b.offer(parts[peer], kind)); });
  b.collect(parts[ranks.rank], kind, 0);
  return b.finish();
}

Plan plan::all_gather(Ranks ranks, std::span<const Range> parts, SlotKind kind) {
  Builder b(ranks, 2, longest_of(parts), Carry::alike);
  b.allow(ranks.size, kind);
  const Range mine = parts[ranks.rank];
  b.send_to_all(0, b.offer({0, mine.count}, kind, mine.offset));
  b.each_peer([&](int peer) { b.deliver(0, peer, parts[peer], kind); });
  return b.finish();
}

Plan plan::all_to_all(Ranks ranks, const Hosts& hosts, std::span<const Range> sent,
                      std::span<const Range> received, std::optional<std::size_t> encoded_from,
                      bool in_place) {
  Builder b(ranks, 2, std::max(longest_of(sent), longest_of(received)));
  const bool by_host = hosts.size() > 1;
  if (encoded_from) {
    b.allow(by_host ? 2 * (hosts.largest() - 1) : 0, SlotKind::raw);
    b.allow(2 * (by_host ? ranks.size - hosts.smallest() : ranks.peers()), SlotKind::encoded);
    b.most().raw_below = *encoded_from;
    b.most().raw_stays = true;
  } else {
    b.allow(2 * ranks.peers(), SlotKind::raw);
  }
  const auto kind_of = [&](int peer, std::size_t count) {
    const bool stays = by_host && hosts.of(peer) == hosts.of(ranks.rank);
    return encoded_from && count >= *encoded_from && !stays ? SlotKind::encoded : SlotKind::raw;
  };
  // In place, a part cannot arrive in memory that is still being sent.
  const Home home = in_place ? Home::none : Home::output;
  b.each_peer([&](int peer) {
    b.send(0, peer, b.offer(sent[peer], kind_of(peer, sent[peer].count)));
    b.deliver(0, peer, received[peer], kind_of(peer, received[peer].count), home);
  });
  const Range mine = sent[ranks.rank];
  b.step(1, {.count = mine.count, .input = mine.offset, .output = received[ranks.rank].offset});
  return b.finish();
}

Plan plan::all_to_all_of_codes(Ranks ranks, std::span<const Range> sent,
                               std::span<const Range> received) {
  Builder b(ranks, 2, std::max(longest_of(sent), longest_of(received)), Carry::never);
  b.allow(2 * ranks.peers() + 1, SlotKind::codes);
  const auto part_for = [&](int rank) {
    return Slot{sent[rank], Home::input, SlotKind::codes, ranks.size + rank};
  };
  b.each_peer([&](int peer) {
    b.send(0, peer, b.offer(part_for(peer)));
    b.deliver(0, peer, received[peer], SlotKind::codes);
  });
  b.offer(part_for(ranks.rank), received[ranks.rank].offset);
  return b.finish();
}

Plan plan::send(Ranks ranks, std::size_t count, int root, SlotKind kind) {
  Builder b(ranks, 2, count);
  b.allow(1, kind);
  if (ranks.rank == root) {
    b.send(0, 1 - root, b.offer({0, count}, kind));
  } else {
    b.deliver(0, root, {0, count}, kind);
  }
  return b.finish();
}

}  // namespace qccl::detail
