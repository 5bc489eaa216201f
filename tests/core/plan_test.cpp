#include "plan/plan.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "support/catch.hpp"

// Runs every rank's plan on symbols instead of data, with no process or thread started.
namespace {

using namespace qccl::detail;

constexpr SlotKind encoded = SlotKind::encoded;

/// A range of the sum of `terms` ranks' inputs.
struct Value {
  Range range;
  int terms = 0;
  /// The sum of those ranks' numbers.
  long ranks = 0;
  int lowest = 0;
  int quantizations = 0;
};

struct Written {
  std::size_t offset;
  Value value;
};

using Outputs = std::vector<std::vector<Written>>;

// A plain check is quick enough for millions of transfers, which a Catch2 assertion is not.
void require(bool holds, const char* what) {
  if (!holds) FAIL(what);
}

/// Adds the slots' values, and this rank's `own`.
Value add_up(const Step& step, Terms slots, const std::optional<Value>& own,
             const std::vector<Value>& values) {
  std::vector<Value> terms(static_cast<std::size_t>(slots.count));
  for (int term = 0; term < slots.count; ++term) terms[term] = values.at(slots[term]);
  if (own) terms.insert(terms.begin() + slots.own, *own);
  Value sum{.range = terms[0].range, .lowest = terms[0].lowest};
  int previous = -1;
  for (const Value& term : terms) {
    require(term.terms > 0, "a slot is filled before it is read");
    require(term.range.count == step.count, "a step and its slots have one size");
    require(std::exchange(previous, term.lowest) < term.lowest, "terms are summed in rank order");
    require(term.range.offset == sum.range.offset, "terms line up");
    sum.terms += term.terms;
    sum.ranks += term.ranks;
    sum.quantizations = std::max(sum.quantizations, term.quantizations);
  }
  return sum;
}

Value evaluate(const Step& step, int rank, const std::vector<Value>& slots) {
  std::optional<Value> own;
  if (step.input) own = Value{{*step.input, step.count}, 1, rank, rank};
  if (step.neighbours) own = add_up(step, *step.neighbours, own, slots);
  return add_up(step, step.sources, own, slots);
}

void check_bundles(std::span<const Transfer> transfers, const Bounds& most) {
  std::set<int> peers;
  for (std::size_t i = 0, bundled = 0; i < transfers.size(); ++i) {
    if (peers.insert(transfers[i].peer).second) bundled = 0;
    require(bundled == 0 || (transfers[i].peer == transfers[i - 1].peer &&
                             transfers[i].slot == transfers[i - 1].slot + 1),
            "a peer's transfers are consecutive, and so are their slots");
    require(++bundled <= most.bundled, "bundles are bounded");
  }
}

/// Calls `sent(from, to, slot)`, if given, for each message.
Outputs simulate(int size, const std::function<Plan(Ranks)>& make,
                 const std::function<void(int, int, const Slot&)>& sent = {}) {
  const auto n = static_cast<std::size_t>(size);
  std::vector<Plan> plans;
  std::vector<std::vector<Value>> slots;
  for (int rank = 0; rank < size; ++rank) {
    const Plan& plan = plans.emplace_back(make({rank, size}));
    slots.emplace_back(plan.slots.size());
    const auto raw = static_cast<std::size_t>(std::ranges::count_if(plan.slots, &Slot::raw));
    const auto short_raw =
        static_cast<std::size_t>(std::ranges::count_if(plan.slots, [&](const Slot& slot) {
          return slot.raw() && slot.range.count < plan.most.raw_below;
        }));
    const auto reused =
        static_cast<std::size_t>(std::ranges::count_if(plan.slots, [&](const Slot& slot) {
          if (!slot.follows) return false;
          const Slot& first = plan.slots.at(*slot.follows);
          require(first.kind == slot.kind && first.range.count == slot.range.count,
                  "a slot follows one of its size");
          return true;
        }));
    // An encoded slot may take the room of a raw one.
    require(raw <= plan.most.raw_slots + short_raw + reused &&
                plan.slots.size() <= plan.most.raw_slots + plan.most.other_slots + reused,
            "slots are bounded");
    for (const Slot& slot : plan.slots)
      require(slot.range.count <= plan.longest, "ranges are bounded");
    require(plan.most == plans[0].most, "all ranks have the same bounds");
    for (const Round& round : plan.rounds) {
      check_bundles(round.sends, plan.most);
      check_bundles(round.receives, plan.most);
    }
    require(plan.rounds.size() == plans[0].rounds.size(), "all ranks have the same rounds");
    require(plan.rounds.back().sends.empty() && plan.rounds.back().receives.empty(),
            "nothing is left in flight");
  }

  Outputs outputs(n);
  for (std::size_t r = 0; r < plans[0].rounds.size(); ++r) {
    // For each pair, the slots in the order sent, and how many have been received.
    std::vector<std::vector<int>> mail(n * n);
    std::vector<std::size_t> taken(n * n);
    for (std::size_t rank = 0; rank < n; ++rank) {
      for (const Step& step : plans[rank].rounds[r].steps) {
        Value value = evaluate(step, static_cast<int>(rank), slots[rank]);
        if (step.fills) {
          require(slots[rank][*step.fills].terms == 0, "a slot is filled once");
          value.quantizations += plans[rank].slots[*step.fills].raw() ? 0 : 1;
          slots[rank][*step.fills] = value;
        }
        if (step.output && step.count > 0) outputs[rank].push_back({*step.output, value});
      }
      std::size_t peers = 0;
      for (const auto& [peer, slot] : plans[rank].rounds[r].sends) {
        const Plan& plan = plans[rank];
        std::vector<int>& queue = mail[rank * n + peer];
        peers += queue.empty() ? 1 : 0;
        queue.push_back(slot);
        if (sent) sent(static_cast<int>(rank), peer, plan.slots[slot]);
        if (r > 0) continue;
        require(plan.slots[slot].home == Home::input, "first sends are of the input");
        require(plan.carry == Carry::never || queue.size() == 1, "an envelope holds one slot");
        require(plan.carry != Carry::alike || slot == plan.rounds[0].sends[0].slot,
                "all get one envelope");
      }
      require(peers <= plans[rank].most.peers, "peers are bounded");
    }
    // A send that is matched in its own round cannot be part of a deadlock.
    for (std::size_t rank = 0; rank < n; ++rank) {
      for (const auto& [peer, slot] : plans[rank].rounds[r].receives) {
        const std::size_t pair = peer * n + rank;
        require(taken[pair] < mail[pair].size() && static_cast<std::size_t>(peer) != rank,
                "each receive has a send");
        const int source = mail[pair][taken[pair]++];
        const Slot &from = plans[peer].slots[source], &to = plans[rank].slots[slot];
        require(from.range.count == to.range.count && from.kind == to.kind,
                "both ends have one size");
        require(slots[rank][slot].terms == 0, "a slot is filled once");
        slots[rank][slot] = slots[peer][source];
      }
    }
    require(std::ranges::equal(mail, taken, {}, &std::vector<int>::size),
            "each send has a receive");
  }
  return outputs;
}

/// The writes tile `count` elements, and `right` holds for each.
bool tiles(std::vector<Written> writes, std::size_t count,
           const std::function<bool(const Written&)>& right) {
  std::ranges::sort(writes, {}, &Written::offset);
  std::size_t end = 0;
  for (const Written& write : writes) {
    if (write.offset != end || !right(write)) return false;
    end += write.value.range.count;
  }
  return end == count;
}

std::vector<Range> uneven_parts(int size, int seed) {
  std::vector<Range> parts;
  std::size_t offset = 0;
  for (int rank = 0; rank < size; ++rank) {
    parts.push_back({offset, static_cast<std::size_t>((rank + seed) % 3 * 700)});
    offset += parts.back().count;
  }
  return parts;
}

std::size_t total(const std::vector<Range>& parts) {
  return parts.back().offset + parts.back().count;
}

std::function<bool(const Written&)> is_sum(int size, int quantizations) {
  return [=](const Written& write) {
    return write.value.range.offset == write.offset && write.value.terms == size &&
           write.value.ranks == long{size} * (size - 1) / 2 &&
           write.value.quantizations == quantizations;
  };
}

std::function<bool(const Written&)> is_copy(int root) {
  return [=](const Written& write) {
    return write.value.range.offset == write.offset && write.value.ranks == root &&
           write.value.quantizations == 1;
  };
}

/// Hosts of these sizes in turn, until there are `size` ranks.
Hosts hosts_of(int size, const std::vector<int>& sizes) {
  std::vector<std::uint64_t> ids;
  for (std::uint64_t host = 0; std::ssize(ids) < size; ++host)
    ids.insert(ids.end(), sizes[host % sizes.size()], host);
  ids.resize(static_cast<std::size_t>(size));
  return Hosts(ids);
}

/// Ranks dealt out to the hosts in turn.
Hosts alternating(int size, int hosts) {
  std::vector<std::uint64_t> ids(static_cast<std::size_t>(size));
  for (int rank = 0; rank < size; ++rank) ids[rank] = rank % std::min(hosts, size - 1);
  return Hosts(ids);
}

}  // namespace

TEST_CASE("plans on whole tensors give each rank the right values") {
  const int size = GENERATE(2, 3, 4, 7, 64, 1024);
  const Route route = GENERATE(Route::direct, Route::sharded);
  const std::size_t count =
      size == 1024 ? 1'000'003 : GENERATE(0, 1, 257, (std::size_t{1} << 33) + 5);
  const int root = size / 2;
  CAPTURE(size, route, count);
  const Outputs all = simulate(
      size, [&](Ranks r) { return plan::all_reduce(r, count, route, {encoded, encoded}); });
  const Outputs one =
      simulate(size, [&](Ranks r) { return plan::reduce(r, count, root, route, encoded); });
  const Outputs copies =
      simulate(size, [&](Ranks r) { return plan::broadcast(r, count, root, route, encoded); });
  for (int rank = 0; rank < size; ++rank) {
    REQUIRE(tiles(all[rank], count, is_sum(size, route == Route::sharded ? 2 : 1)));
    REQUIRE(tiles(one[rank], rank == root ? count : 0, is_sum(size, 1)));
    REQUIRE(tiles(copies[rank], count, is_copy(root)));
  }
}

TEST_CASE("plans on uneven parts give each rank the right values") {
  const int size = GENERATE(1, 2, 3, 7, 1024);
  CAPTURE(size);
  const std::vector<Range> parts = uneven_parts(size, 1);
  const Outputs scattered =
      simulate(size, [&](Ranks r) { return plan::reduce_scatter(r, parts, encoded); });
  const Outputs gathered =
      simulate(size, [&](Ranks r) { return plan::all_gather(r, parts, encoded); });
  const Hosts host(std::vector<std::uint64_t>(static_cast<std::size_t>(size)));
  const Outputs exchanged = simulate(size, [&](Ranks r) {
    return plan::all_to_all(r, host, uneven_parts(size, r.rank), uneven_parts(size, r.rank), 1000,
                            false);
  });
  const std::array by_seed{uneven_parts(size, 0), uneven_parts(size, 1), uneven_parts(size, 2)};
  for (int rank = 0; rank < size; ++rank) {
    REQUIRE(tiles(scattered[rank], parts[rank].count, [&](const Written& write) {
      return write.value.range.offset == parts[rank].offset && write.value.terms == size &&
             write.value.quantizations <= 1;
    }));
    REQUIRE(tiles(gathered[rank], total(parts), [&](const Written& write) {
      return write.offset == parts[write.value.ranks].offset && write.value.quantizations == 1;
    }));
    REQUIRE(tiles(exchanged[rank], total(by_seed[rank % 3]), [&](const Written& write) {
      const Value& value = write.value;
      return write.offset == by_seed[rank % 3][value.ranks].offset &&
             value.range.offset == by_seed[value.ranks % 3][rank].offset &&
             value.quantizations == (value.ranks != rank && value.range.count >= 1000 ? 1 : 0);
    }));
  }
}

TEST_CASE("shards start on block boundaries and are nearly equal") {
  for (int owner = 0; owner < 7; ++owner) {
    const Range shard = shard_of(100'001, owner, 7);
    CHECK(shard.offset % 256 == 0);
    CHECK(shard.count + 512 > 100'001 / 7);  // The last also ends inside a block.
    CHECK(shard.count < 100'001 / 7 + 256);
  }
}

TEST_CASE("a broadcast tree reaches every rank in a logarithmic number of rounds") {
  const int size = GENERATE(2, 9, 16, 17, 1024);
  const int root = size / 3;
  const Outputs copies =
      simulate(size, [&](Ranks r) { return plan::broadcast_tree(r, 777, root, encoded); });
  for (const auto& writes : copies) REQUIRE(tiles(writes, 777, is_copy(root)));
  CHECK(std::size_t{1} << (plan::broadcast_tree({0, size}, 777, root, encoded).rounds.size() - 1) <=
        std::size_t(size));
}

TEST_CASE("two-level plans give each rank the right values") {
  const int size = GENERATE(4, 7, 9, 64, 1024);
  const Hosts hosts = size == 1024
                          ? hosts_of(size, {8, 8, 5})
                          : GENERATE_COPY(hosts_of(size, {2}), hosts_of(size, {1, 5, 2}),
                                          hosts_of(size, {3, 1, 1, 1, 1}), alternating(size, 3));
  const std::size_t count = 1'000'003;
  const int root = size == 1024 ? 9 : GENERATE_COPY(0, size - 1);
  const Route route = root == 0 ? Route::direct : Route::sharded;
  const std::vector<Range> parts = uneven_parts(size, 1);
  CAPTURE(size, hosts.size(), root);

  const auto on_a_rail = [&](int from, int to, const Slot& /*slot*/) {
    bool found = hosts.of(from) == hosts.of(to);
    for (int rail = 0; rail < hosts.rails(); ++rail) {
      found |=
          hosts.on_rail(hosts.of(from), rail) == from && hosts.on_rail(hosts.of(to), rail) == to;
    }
    require(found, "a rank talks only inside its host and along its rail");
  };
  const auto raw_stays_inside = [&](int from, int to, const Slot& slot) {
    on_a_rail(from, to, slot);
    require(!slot.raw() || hosts.of(from) == hosts.of(to), "only encoded values cross the network");
  };
  const Outputs all = simulate(
      size, [&](Ranks r) { return two_level::all_reduce(r, hosts, count, {encoded, encoded}); },
      raw_stays_inside);
  const Outputs one = simulate(
      size, [&](Ranks r) { return two_level::reduce(r, hosts, count, root, route, encoded); },
      on_a_rail);
  const Outputs copies = simulate(
      size, [&](Ranks r) { return two_level::broadcast(r, hosts, count, root, encoded); },
      on_a_rail);
  const Outputs scattered = simulate(
      size, [&](Ranks r) { return two_level::reduce_scatter(r, hosts, parts, encoded); },
      raw_stays_inside);
  const Outputs gathered = simulate(
      size, [&](Ranks r) { return two_level::all_gather(r, hosts, parts, encoded); }, on_a_rail);
  for (int rank = 0; rank < size; ++rank) {
    REQUIRE(tiles(all[rank], count, is_sum(size, 2)));
    REQUIRE(tiles(one[rank], rank == root ? count : 0, is_sum(size, 1)));
    REQUIRE(tiles(copies[rank], count, is_copy(root)));
    REQUIRE(tiles(scattered[rank], parts[rank].count, [&](const Written& write) {
      return write.value.range.offset == parts[rank].offset && write.value.terms == size &&
             write.value.quantizations == 1;
    }));
    REQUIRE(tiles(gathered[rank], total(parts), [&](const Written& write) {
      return write.offset == parts[write.value.ranks].offset && write.value.quantizations == 1;
    }));
  }
}

TEST_CASE("two levels put a host's size fewer values on the network") {
  const Hosts hosts = hosts_of(32, {8});
  const auto crossing = [&](const std::function<Plan(Ranks)>& make) {
    std::size_t values = 0;
    simulate(32, make, [&](int from, int to, const Slot& slot) {
      values += hosts.of(from) != hosts.of(to) ? slot.range.count : 0;
    });
    return values;
  };
  constexpr std::size_t count = 1 << 20;
  CHECK(crossing([&](Ranks r) {
          return plan::all_reduce(r, count, Route::sharded, {encoded, encoded});
        }) == count * 2 * 24);
  CHECK(crossing([&](Ranks r) {
          return two_level::all_reduce(r, hosts, count, {encoded, encoded});
        }) == count * 2 * 3);
}
