#include "engine/executor.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "engine/slots.hpp"
#include "support/memory.hpp"

namespace qccl::detail {
namespace {

/// How a plan's chunks and peers take turns, which is the same on all ranks.
struct Pace {
  Pace(const Lane& lane, const Plan& plan, Device device)
      : waves(lane.fabric().stream_ordered() != nullptr
                  ? 1
                  : std::max<std::size_t>(ceil_div(plan.max_peers, peers_in_flight), 1)),
        lag(waves > 1 ? 0 : 2),
        lends(device == Device::cpu && lane.fabric().traits().lends),
        depth((plan.rounds.size() - (lends ? 0 : 1)) * lag + 1) {}

  /// A round's transfers go in this many batches, one after another.
  std::size_t waves;
  /// A chunk's next round comes this many chunks later, which is the time its transfers get. With
  /// waves, staging memory is better spent on larger messages.
  std::size_t lag;
  bool lends;
  /// The chunks under way. One whose memory is lent lasts until peers have finished it too.
  std::size_t depth;
};

/// The most elements a chunk that the workspace's limits allow, which all ranks work out alike. A
/// rank whose longest range is shorter than that may stop there.
std::size_t chunk_size(const Plan& plan, const Payload& payload, std::size_t depth,
                       std::size_t longest) {
  const Workspace& workspace = payload.workspace;
  const std::size_t slots = depth * plan.max_slots;
  std::size_t widest = workspace.staging.limit() / slots / cache_line * cache_line;
  // A transport pipelines its own reductions.
  if (plan.rounds[0].natives.empty()) widest = std::min(widest, workspace.chunk_bytes);
  const auto fits = [&](std::size_t count) {
    const Payload::Footprint footprint = payload.footprint(count);
    return footprint.slot <= widest && footprint.scratch <= workspace.scratch.limit();
  };
  if (const std::size_t whole = round_up(longest, granule); fits(whole)) return whole;
  std::size_t size = 0;
  for (std::size_t step = std::bit_floor(2 * widest); step >= granule; step /= 2) {
    if (fits(size + step)) size += step;
  }
  return std::max(size, granule);
}

std::size_t longest_range(const Plan& plan) {
  std::size_t longest = 0;
  for (const Round& round : plan.rounds) {
    for (const Step& step : round.steps) longest = std::max(longest, step.count);
  }
  return longest;
}

std::unique_ptr<Flight> post_natives(Lane& lane, const Round& round, const Payload& payload,
                                     const Chunk& chunk) {
  std::vector<NativeReduction> reductions;
  for (const auto& [from, to, root] : round.natives) {
    const std::size_t count = chunk.of(chunk.plan.slots[from].range.count).count;
    if (count == 0) continue;
    reductions.push_back({chunk.slots[from], to ? chunk.slots[*to] : nullptr, count, root});
    // What a ring sends, on average over its ranks.
    const auto ranks = static_cast<std::size_t>(lane.ranks().size);
    lane.bytes_sent += bytes_of(payload.dtype, count) * (root < 0 ? 2 : 1) * (ranks - 1) / ranks;
  }
  return lane.fabric().stream_ordered()->reduce(reductions, payload.dtype, payload.op,
                                                payload.stream);
}

class Pipeline {
 public:
  Pipeline(Lane& lane, const Plan& plan, Payload& payload, const Agreement* carrier,
           std::size_t longest)
      : lane_(lane),
        plan_(plan),
        payload_(payload),
        pace_(lane, plan, payload.workspace.device),
        size_(chunk_size(plan, payload, pace_.depth, longest)),
        chunks_(ceil_div(longest, size_)),
        slots_(lane, plan, payload, carrier, size_, std::min(chunks_, pace_.depth)) {
    rows_.reserve(std::min(chunks_, pace_.depth));
    while (rows_.size() < std::min(chunks_, pace_.depth)) rows_.push_back({Flights(lane)});
  }

  /// All ranks post in the order of these loops, and wait only for what all post earlier in it, so
  /// messages match without tags and no wait is circular.
  Task run() {
    const std::size_t rounds = plan_.rounds.size();
    for (std::size_t tick = 0; tick < chunks_ + (rounds - 1) * pace_.lag; ++tick) {
      if (tick < chunks_) {
        if (!row(tick).flights.empty()) co_await row(tick).flights.finish();
        slots_.place(tick);
      }
      for (std::size_t round = 0; round < rounds && round * pace_.lag <= tick; ++round) {
        const std::size_t index = tick - round * pace_.lag;
        if (index >= chunks_) continue;
        if (row(index).latest != nullptr) co_await land(index);
        payload_.run(plan_.rounds[round].steps, slots_.chunk(index));
        for (std::size_t wave = 0; wave < pace_.waves; ++wave) {
          if (row(index).latest != nullptr) co_await land(index);
          post(index, round, wave);
        }
        if (round + 1 == rounds) row(index).flights.give_back();
      }
    }
    for (Row& last : rows_) {
      if (!last.flights.empty()) co_await last.flights.finish();
    }
  }

 private:
  /// A chunk's batches.
  struct Row {
    Flights flights;
    /// The one that has not been waited for, and the slots of its receives.
    Flight* latest = nullptr;
    std::vector<int> receives;
  };

  Row& row(std::size_t index) { return rows_[index % rows_.size()]; }

  void post(std::size_t index, std::size_t number, std::size_t wave) {
    const Round& round = plan_.rounds[number];
    const Chunk chunk = slots_.chunk(index);
    Row& mine = row(index);
    if (!round.natives.empty()) {
      mine.latest = mine.flights.add(post_natives(lane_, round, payload_, chunk));
      return;
    }

    const Ranks ranks = lane_.ranks();
    const auto bytes = [&](int slot, int from, int to) -> std::size_t {
      const auto distance = static_cast<std::size_t>((to - from + ranks.size) % ranks.size);
      if (distance * pace_.waves / static_cast<std::size_t>(ranks.size) != wave) return 0;
      if (number == 0 && slots_.carried(slot)) return 0;
      return payload_.bytes(plan_.slots[slot], chunk.of(plan_.slots[slot].range.count).count);
    };
    mine.receives.clear();
    for (const auto& [peer, slot] : round.receives) {
      const std::size_t size = bytes(slot, peer, ranks.rank);
      lane_.receive(peer, chunk.slots[slot], size, pace_.lends && !slots_.forwarded(slot));
      if (pace_.lends && size > 0) mine.receives.push_back(slot);
    }
    for (const auto& [peer, slot] : round.sends) {
      lane_.send(peer, chunk.slots[slot], bytes(slot, ranks.rank, peer));
    }
    mine.latest = mine.flights.add(lane_.post(
        {.device = payload_.workspace.device, .stream = payload_.stream, .lends = pace_.lends}));
  }

  Task land(std::size_t index) {
    Row& mine = row(index);
    Flight& flight = *std::exchange(mine.latest, nullptr);
    if (!pace_.lends) {
      co_await mine.flights.finish();
      co_return;
    }
    co_await lane_.land(flight);
    for (std::size_t i = 0; i < mine.receives.size(); ++i) {
      if (std::byte* lent = flight.borrowed(i)) slots_.relocate(index, mine.receives[i], lent);
    }
  }

  Lane& lane_;
  const Plan& plan_;
  Payload& payload_;
  Pace pace_;
  std::size_t size_, chunks_;
  Slots slots_;
  std::vector<Row> rows_;
};

}  // namespace

Task execute(Lane& lane, const Plan& plan, Payload& payload, const Agreement* carrier) {
  const std::size_t longest = longest_range(plan);
  if (longest == 0) co_return;
  Pipeline pipeline(lane, plan, payload, carrier, longest);
  co_await pipeline.run();
}

}  // namespace qccl::detail
