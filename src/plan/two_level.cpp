// Plans for several ranks on each of several hosts.
//
// The data is cut into parts, each with an owner and a rail (see Hosts::rails). On every host, the
// rank on a part's rail is its relay: the part enters or leaves that host through it. So a part
// crosses to a host once, not once a rank, and a rank talks only inside its host and along its
// rail. The relay on the owner's host is the part's agent. That is the owner itself, unless its
// host has more ranks than there are rails.

#include <algorithm>
#include <vector>

#include "plan/builder.hpp"
#include "support/memory.hpp"

namespace qccl::detail {
namespace {

struct Part {
  Range range;
  int owner;
  int rail;
  int agent;
};

/// Calls `visit(rank, rail, agent)` for each rank, rail by rail and then host by host. Parts are
/// always in this order, so those that go to one peer are together.
template <class Visit>
void each_by_rail(const Hosts& hosts, Visit visit) {
  for (int rail = 0; rail < hosts.rails(); ++rail) {
    for (int host = 0; host < hosts.size(); ++host) {
      const std::span<const int> ranks = hosts.ranks(host);
      for (int place = rail; place < std::ssize(ranks); place += hosts.rails()) {
        visit(ranks[place], rail, ranks[rail]);
      }
    }
  }
}

/// `ranges` has each rank's.
std::vector<Part> parts_of(const Hosts& hosts, std::span<const Range> ranges) {
  std::vector<Part> parts;
  parts.reserve(ranges.size());
  each_by_rail(hosts, [&](int rank, int rail, int agent) {
    if (ranges[rank].count > 0) parts.push_back({ranges[rank], rank, rail, agent});
  });
  return parts;
}

/// Shards of `count` elements for the agents of the hosts that `own` any. A rail's shards are
/// adjacent, so a bundle of them can be sent straight from the tensor.
template <class Own>
std::vector<Part> shards_of(const Hosts& hosts, std::size_t count, Own own) {
  std::vector<Part> parts;
  each_by_rail(hosts, [&](int rank, int rail, int agent) {
    if (rank == agent && own(hosts.of(rank))) parts.push_back({{}, rank, rail, agent});
  });
  const auto owners = static_cast<int>(parts.size());
  for (int i = 0; i < owners; ++i) parts[i].range = shard_of(count, i, owners);
  std::erase_if(parts, [](const Part& part) { return part.range.count == 0; });
  return parts;
}

constexpr auto all = [](int /*host_or_rank*/) { return true; };

/// 1 if some owners are not their own agents, and must trade their parts with them.
std::size_t extra_round(const Hosts& hosts) { return hosts.rails() < hosts.largest() ? 1 : 0; }

class TwoLevel {
 public:
  /// The sum of a part that this rank is the agent of, as a step that lacks only its outputs.
  struct Sum {
    int owner;
    Step step;
  };

  TwoLevel(Ranks ranks, const Hosts& hosts, std::vector<Part> parts, std::size_t rounds)
      : b(ranks, rounds, longest_of(parts, &Part::range), Carry::never),
        rank_(ranks.rank),
        hosts_(hosts),
        home_(hosts.of(rank_)),
        neighbours_(hosts.ranks(home_)),
        place_(hosts.place(rank_)),
        last_round_(rounds - 1),
        parts_(parts.size()),
        relayed_(neighbours_.size()) {
    for (const Part& part : parts) relayed_[part.rail % relayed_.size()].push_back(part);
    bound(parts);
  }

  /// Rounds 0 and 1: sums each part inside each host, and sends the sums to its agent.
  std::vector<Sum> reduce(SlotKind kind) {
    b.allow(most_raw_, SlotKind::raw);
    b.most().raw_stays = kind == SlotKind::encoded;
    b.allow(b.most().bundled + most_served_ * (hosts_.size() - 1), kind);
    const std::vector<Part>& mine = relayed_[place_];
    each_neighbour([&](int neighbour, const std::vector<Part>& theirs) {
      for (const Part& part : theirs)
        b.send(0, neighbour, b.offer({part.range, Home::input, SlotKind::raw, part.owner}));
    });
    Terms terms{b.next_slot(), count(neighbours_) - 1, place_, count(mine)};
    each_neighbour([&](int neighbour, const auto& /*theirs*/) {
      for (const Part& part : mine)
        b.receive(0, neighbour, {part.range, Home::none, SlotKind::raw});
    });

    std::vector<Sum> sums;
    for (const Part& part : mine) {
      Step sum{.count = part.range.count, .input = part.range.offset, .neighbours = terms};
      ++terms.first;
      if (part.agent == rank_) {
        sums.push_back({part.owner, sum});
        continue;
      }
      sum.fills = b.add({part.range, Home::none, kind, part.owner});
      b.step(1, sum);
      b.send(1, part.agent, *sum.fills);
    }
    terms = {b.next_slot(), hosts_.size() - 1, home_, count(sums)};
    each_other_host([&](int /*host*/, int relay) {
      for (const Sum& sum : sums) b.receive(1, relay, {{0, sum.step.count}, Home::none, kind});
    });
    for (Sum& sum : sums) {
      sum.step.sources = terms;
      ++terms.first;
    }
    return sums;
  }

  /// Takes each part, unchanged, from its agent along the rail in `round`, to the hosts that it
  /// `goes_to`, and in the next round to their ranks that `want` it. `make(part)` must add the
  /// slot of a part that this rank is the agent of, and return it.
  template <class Make, class GoesTo, class Want>
  void spread(std::size_t round, SlotKind kind, Make make, GoesTo goes_to, Want want) {
    allow_every_part(kind);
    std::vector<int> own, held;
    for (const Part& part : relayed_[place_]) {
      if (part.agent == rank_) {
        held.push_back(own.emplace_back(make(part)));
      } else if (goes_to(home_)) {
        held.push_back(receive(round, part.agent, part, kind, want(rank_)));
      }
    }
    each_other_host([&](int host, int relay) {
      if (!goes_to(host)) return;
      for (const int slot : own) b.send(round, relay, slot);
    });
    if (goes_to(home_)) share(round + 1, kind, held, want);
  }

  /// Gives the ranks of this host that `want` them the parts that each relays, of which this rank
  /// holds `mine`.
  template <class Want>
  void share(std::size_t round, SlotKind kind, std::span<const int> mine, Want want) {
    each_neighbour([&](int neighbour, const std::vector<Part>& theirs) {
      if (want(neighbour)) {
        for (const int slot : mine) b.send(round, neighbour, slot);
      }
      if (want(rank_)) {
        for (const Part& part : theirs) receive(round, neighbour, part, kind, true);
      }
    });
  }

  /// All that is received is stored in the last round, so that a GPU needs one launch for it.
  int receive(std::size_t round, int peer, const Part& part, SlotKind kind, bool stores) {
    const Home home = stores ? Home::output : Home::none;
    const int slot = b.receive(round, peer, {part.range, home, kind, part.owner});
    return stores ? b.store(last_round_, slot) : slot;
  }

  void allow_every_part(SlotKind kind) { b.allow(parts_, kind); }

  /// The parts that this rank relays.
  const std::vector<Part>& relayed() const { return relayed_[place_]; }

  /// Calls `visit` with each other rank of this host, and the parts that it relays.
  template <class Visit>
  void each_neighbour(Visit visit) const {
    for (int place = 0; place < count(neighbours_); ++place) {
      if (place != place_) visit(neighbours_[place], relayed_[place]);
    }
  }

  /// The rank of this host that is this one's agent.
  int agent() const { return neighbours_[place_ % hosts_.rails()]; }

  /// A GPU runs steps whose operands are evenly spaced as one. Parts that are owned from the same
  /// place on each host are so, but where agents serve other owners too, a rail interleaves places.
  Plan finish() {
    Plan plan = b.finish();
    const auto place = [&](const Step& step) {
      const int slot = step.fills.value_or(step.sources.first);
      return std::pair(hosts_.place(plan.slots[slot].origin), slot);
    };
    for (Round& round : plan.rounds) {
      if (extra_round(hosts_) != 0) std::ranges::sort(round.steps, {}, place);
    }
    return plan;
  }

  Builder b;

 private:
  static int count(const auto& list) { return static_cast<int>(list.size()); }

  /// Calls `visit` with each other host, and its relay for the parts that this rank is the agent
  /// of.
  template <class Visit>
  void each_other_host(Visit visit) const {
    for (int host = 0; host < hosts_.size(); ++host) {
      if (host != home_) visit(host, hosts_.on_rail(host, place_));
    }
  }

  void bound(std::span<const Part> parts) {
    std::vector<std::size_t> on_rail(static_cast<std::size_t>(hosts_.rails()));
    for (std::size_t i = 0, served = 0; i < parts.size(); ++i) {
      ++on_rail[parts[i].rail];
      served = i > 0 && parts[i].agent == parts[i - 1].agent ? served + 1 : 1;
      most_served_ = std::max(most_served_, served);
    }
    for (const int size : hosts_.sizes()) {
      for (int place = 0; place < size; ++place) {
        std::size_t relayed = 0;
        for (int rail = place; rail < hosts_.rails(); rail += size) relayed += on_rail[rail];
        b.most().bundled = std::max(b.most().bundled, relayed);
        // It offers the parts that it does not relay, and gets the others from each neighbour.
        most_raw_ = std::max(most_raw_, parts.size() - relayed + relayed * (size - 1));
      }
    }
    b.most().peers = static_cast<std::size_t>(std::max(
        hosts_.largest() - 1, hosts_.rails_of_a_rank(hosts_.smallest()) * (hosts_.size() - 1)));
  }

  int rank_;
  const Hosts& hosts_;
  int home_;
  /// The ranks of this host, and this rank's place among them.
  std::span<const int> neighbours_;
  int place_;
  std::size_t last_round_;
  std::size_t parts_;
  /// The parts that each of the neighbours relays.
  std::vector<std::vector<Part>> relayed_;
  /// Over all ranks: the raw slots of a reduction, and the parts that one is the agent of.
  std::size_t most_raw_ = 0, most_served_ = 0;
};

}  // namespace

Plan two_level::all_reduce(Ranks ranks, const Hosts& hosts, std::size_t count, SlotKinds kinds) {
  TwoLevel plan(ranks, hosts, shards_of(hosts, count, all), 5);
  const auto sums = plan.reduce(kinds.inputs);
  const auto finish = [&](const Part& part) {
    Step sum = sums.front().step;
    sum.output = sum.input;
    sum.fills = plan.b.add({part.range, Home::output, kinds.results});
    plan.b.step(2, sum);
    return *sum.fills;
  };
  plan.spread(2, kinds.results, finish, all, all);
  return plan.finish();
}

Plan two_level::reduce(Ranks ranks, const Hosts& hosts, std::size_t count, int root, Route route,
                       SlotKind kind) {
  // Direct, the owners are on the root's host, so that no result crosses the network.
  const auto has_root = [&](int host) { return host == hosts.of(root); };
  const auto owns = [&](int host) { return route == Route::sharded || has_root(host); };
  TwoLevel plan(ranks, hosts, shards_of(hosts, count, owns), 5);
  const auto sums = plan.reduce(kind);
  const auto finish = [&](const Part& part) {
    Step sum = sums.front().step;
    if (ranks.rank == root) sum.output = sum.input;
    sum.fills = plan.b.add({part.range, sum.output ? Home::output : Home::none, SlotKind::raw});
    plan.b.step(2, sum);
    return *sum.fills;
  };
  plan.b.most().raw_stays &= route == Route::direct;
  plan.spread(2, SlotKind::raw, finish, has_root, [&](int rank) { return rank == root; });
  return plan.finish();
}

Plan two_level::reduce_scatter(Ranks ranks, const Hosts& hosts, std::span<const Range> parts,
                               SlotKind kind) {
  TwoLevel plan(ranks, hosts, parts_of(hosts, parts), 3 + extra_round(hosts));
  Builder& b = plan.b;
  b.allow(extra_round(hosts) * ceil_div(hosts.largest(), hosts.rails()), SlotKind::raw);
  for (auto [owner, sum] : plan.reduce(kind)) {
    if (owner == ranks.rank) {
      sum.output = 0;
    } else {
      sum.fills = b.add({{0, sum.count}, Home::none, SlotKind::raw});
      b.send(2, owner, *sum.fills);
    }
    b.step(2, sum);
  }
  if (const std::size_t count = parts[ranks.rank].count; count > 0 && plan.agent() != ranks.rank) {
    b.deliver(2, plan.agent(), {0, count}, SlotKind::raw);
  }
  return plan.finish();
}

Plan two_level::all_gather(Ranks ranks, const Hosts& hosts, std::span<const Range> parts,
                           SlotKind kind) {
  TwoLevel plan(ranks, hosts, parts_of(hosts, parts), 3 + extra_round(hosts));
  Builder& b = plan.b;
  b.allow(extra_round(hosts), kind);
  const Range mine{0, parts[ranks.rank].count};
  if (mine.count > 0 && plan.agent() != ranks.rank) b.send(0, plan.agent(), b.offer(mine, kind));
  const auto obtain = [&](const Part& part) {
    return part.owner == ranks.rank ? b.offer(mine, kind, part.range.offset)
                                    : plan.receive(0, part.owner, part, kind, true);
  };
  plan.spread(extra_round(hosts), kind, obtain, all, all);
  return plan.finish();
}

Plan two_level::broadcast(Ranks ranks, const Hosts& hosts, std::size_t count, int root,
                          SlotKind kind) {
  // The root's host deals the parts out to the other hosts, which pass them among themselves.
  const auto lacks_root = [&](int host) { return host != hosts.of(root); };
  TwoLevel plan(ranks, hosts, shards_of(hosts, count, lacks_root), 5);
  Builder& b = plan.b;
  if (lacks_root(hosts.of(ranks.rank))) {
    const auto obtain = [&](const Part& part) {
      return plan.receive(1, hosts.on_rail(hosts.of(root), part.rail), part, kind, true);
    };
    plan.spread(2, kind, obtain, lacks_root, all);
    return plan.finish();
  }

  plan.allow_every_part(kind);
  const auto offer = [&](const Part& part) { return b.offer(part.range, kind, part.range.offset); };
  std::vector<int> held;
  for (const Part& part : plan.relayed()) {
    held.push_back(ranks.rank == root ? offer(part) : plan.receive(0, root, part, kind, true));
    b.send(1, part.agent, held.back());
  }
  if (ranks.rank == root) {
    plan.each_neighbour([&](int neighbour, const std::vector<Part>& theirs) {
      for (const Part& part : theirs) b.send(0, neighbour, offer(part));
    });
  }
  plan.share(3, kind, held, [&](int rank) { return rank != root; });
  return plan.finish();
}

}  // namespace qccl::detail
