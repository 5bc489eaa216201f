#include <algorithm>
#include <vector>

#include "plan/builder.hpp"
#include "support/memory.hpp"

// Plans for several ranks on each of several hosts. Each part of the data has an owner, and on
// every other host a relay through which it enters or leaves, so it crosses to a host once, not
// once a rank.
namespace qccl::detail {
namespace {

class TwoLevel {
 public:
  /// `absent` is a rank that takes no part in `spread`.
  TwoLevel(int rank, const Hosts& hosts, std::span<const Range> parts, std::size_t rounds,
           int absent = -1)
      : b({rank, static_cast<int>(parts.size())}, rounds, 0, Carry::never),
        rank_(rank),
        hosts_(hosts),
        home_(hosts.of(rank)),
        parts_(parts) {
    std::size_t most = 0, fewest = parts.size();
    for (int host = 0; host < hosts.size(); ++host) {
      std::vector<int>& present =
          ranks_.emplace_back(hosts.ranks(host).begin(), hosts.ranks(host).end());
      std::erase(present, absent);
      most = std::max(most, hosts.ranks(host).size());
      fewest = std::min(fewest, std::max<std::size_t>(present.size(), 1));
    }
    // The absent rank is a root that sends to all.
    const std::size_t peers =
        absent >= 0 ? parts.size() : most + ranks_.size() + ceil_div(parts.size(), fewest);
    // A rank offers or relays each part, gets each relayed part from each neighbour, gets its own
    // from each host, and gets each result.
    b.bound(3 * parts.size() + 2 * most + ranks_.size(), std::min(parts.size() - 1, peers));
  }

  /// Sums each part inside each host, and sends the sums to its owner. Returns the step of round 2
  /// that sums this rank's part, without its outputs.
  Step reduce(bool encoded) {
    Step mine;
    for (int owner = 0; owner < size(); ++owner) {
      const Range part = parts_[owner];
      if (relay(home_, owner) != rank_) {
        b.send(0, relay(home_, owner), b.offer(part, false));
        continue;
      }
      Step sum{.count = part.count, .input = part.offset, .neighbours = Neighbours{b.next_slot()}};
      for (const int neighbour : ranks_[home_]) {
        if (neighbour == rank_) continue;
        b.receive(0, neighbour, {part, Home::none, false, neighbour});
        ++sum.neighbours->count;
        sum.neighbours->own += neighbour < rank_ ? 1 : 0;
      }
      if (owner == rank_) {
        mine = sum;
      } else {
        sum.fills = b.add({part, Home::none, encoded, rank_});
        b.step(1, sum);
        b.send(1, owner, *sum.fills);
      }
    }
    mine.first = b.next_slot();
    mine.sources = hosts_.size() - 1;
    mine.own = home_;
    for (int host = 0; host < hosts_.size(); ++host) {
      if (host == home_) continue;
      b.receive(1, relay(host, rank_), {parts_[rank_], Home::none, encoded, relay(host, rank_)});
    }
    return mine;
  }

  /// Takes each part, unchanged, from its owner's slot to every output, starting in `round`.
  void spread(std::size_t round, int mine, bool encoded) {
    for (int owner = 0; owner < size(); ++owner) {
      const Slot slot{parts_[owner], Home::output, encoded, owner};
      if (slot.range.count == 0) continue;
      if (owner == rank_) {
        for (int host = 0; host < hosts_.size(); ++host) {
          if (host != home_ && !ranks_[host].empty()) b.send(round, relay(host, owner), mine);
        }
        send_to_neighbours(round, mine);
      } else if (hosts_.of(owner) == home_) {
        b.deliver(round, owner, slot);
      } else if (relay(home_, owner) == rank_) {
        send_to_neighbours(round + 1, b.deliver(round, owner, slot));
      } else {
        b.deliver(round + 1, relay(home_, owner), slot);
      }
    }
  }

  Builder b;

 private:
  int size() const { return static_cast<int>(parts_.size()); }

  int relay(int host, int owner) const {
    const std::vector<int>& ranks = ranks_[host];
    return hosts_.of(owner) == host ? owner : ranks[static_cast<std::size_t>(owner) % ranks.size()];
  }

  void send_to_neighbours(std::size_t round, int slot) {
    for (const int neighbour : ranks_[home_]) {
      if (neighbour != rank_) b.send(round, neighbour, slot);
    }
  }

  int rank_;
  const Hosts& hosts_;
  int home_;
  std::span<const Range> parts_;
  /// By host.
  std::vector<std::vector<int>> ranks_;
};

/// Shards of `count` elements for the ranks that `owns`, and empty parts for the others.
template <class Owns>
std::vector<Range> shards_of(std::size_t count, int ranks, Owns owns) {
  std::vector<int> owners;
  for (int rank = 0; rank < ranks; ++rank) {
    if (owns(rank)) owners.push_back(rank);
  }
  std::vector<Range> parts(static_cast<std::size_t>(ranks));
  const auto size = static_cast<int>(owners.size());
  for (int i = 0; i < size; ++i) parts[owners[i]] = shard_of(count, i, size);
  return parts;
}

}  // namespace

Plan two_level::all_reduce(Ranks ranks, const Hosts& hosts, std::size_t count, Encoded encoded) {
  const auto parts = shards_of(count, ranks.size, [](int) { return true; });
  TwoLevel plan(ranks.rank, hosts, parts, 5);
  Step sum = plan.reduce(encoded.inputs);
  sum.output = sum.input;
  sum.fills = plan.b.add({parts[ranks.rank], Home::output, encoded.results, ranks.rank});
  plan.b.step(2, sum);
  plan.spread(2, *sum.fills, encoded.results);
  return plan.b.finish();
}

Plan two_level::reduce(Ranks ranks, const Hosts& hosts, std::size_t count, int root, Route route,
                       bool encoded) {
  // Direct, the owners are on the root's host, so that no result crosses the network.
  const auto parts = shards_of(count, ranks.size, [&](int rank) {
    return route == Route::sharded || hosts.of(rank) == hosts.of(root);
  });
  TwoLevel plan(ranks.rank, hosts, parts, 4);
  Builder& b = plan.b;
  Step sum = plan.reduce(encoded);
  if (ranks.rank == root) {
    sum.output = sum.input;
    b.each_peer([&](int peer) { b.deliver(2, peer, {parts[peer], Home::output, false, peer}); });
  } else {
    sum.fills = b.add({parts[ranks.rank], Home::none, false, ranks.rank});
    b.send(2, root, *sum.fills);
  }
  b.step(2, sum);
  return b.finish();
}

Plan two_level::reduce_scatter(Ranks ranks, const Hosts& hosts, std::span<const Range> parts,
                               bool encoded) {
  TwoLevel plan(ranks.rank, hosts, parts, 3);
  Step sum = plan.reduce(encoded);
  sum.output = 0;
  plan.b.step(2, sum);
  return plan.b.finish();
}

Plan two_level::all_gather(Ranks ranks, const Hosts& hosts, std::span<const Range> parts,
                           bool encoded) {
  TwoLevel plan(ranks.rank, hosts, parts, 3);
  const Range mine = parts[ranks.rank];
  plan.spread(0, plan.b.offer({0, mine.count}, encoded, mine.offset), encoded);
  return plan.b.finish();
}

Plan two_level::broadcast(Ranks ranks, const Hosts& hosts, std::size_t count, int root,
                          bool encoded) {
  const auto parts = shards_of(count, ranks.size, [&](int rank) { return rank != root; });
  TwoLevel plan(ranks.rank, hosts, parts, 4, root);
  Builder& b = plan.b;
  if (ranks.rank == root) {
    b.each_peer(
        [&](int peer) { b.send(0, peer, b.offer(parts[peer], encoded, parts[peer].offset)); });
  } else {
    plan.spread(1, b.deliver(0, root, {parts[ranks.rank], Home::output, encoded, root}), encoded);
  }
  return b.finish();
}

}  // namespace qccl::detail
