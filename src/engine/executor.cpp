#include "engine/executor.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "support/memory.hpp"

namespace qccl::detail {
namespace {

/// A chunk's next round comes this many chunks later, which is the time its transfers get.
constexpr std::size_t lag = 2;

std::size_t chunks_in_flight(std::size_t rounds) { return (rounds - 1) * lag + 1; }

/// The most elements a chunk that the workspace's limits allow, which all ranks work out alike. A
/// rank whose longest range is shorter than that may stop there.
std::size_t chunk_size(const Plan& plan, const Payload& payload, std::size_t longest) {
  const Workspace& workspace = payload.workspace;
  const std::size_t slots = chunks_in_flight(plan.rounds.size()) * plan.max_slots;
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

/// Finds each slot a place, chunk by chunk: its envelope, its home, or staging memory.
class Slots {
 public:
  Slots(Lane& lane, const Plan& plan, const Payload& payload, const Agreement* carrier,
        std::size_t chunk, std::size_t depth)
      : plan_(plan),
        payload_(payload),
        chunk_(chunk),
        depth_(depth),
        use_homes_(payload.workspace.device != Device::cpu || lane.fabric().traits().cancellable),
        places_(plan.slots.size()),
        addresses_(depth * plan.slots.size()) {
    if (carrier != nullptr) {
      for (const Transfer& send : plan.rounds[0].sends) {
        places_[send.slot].carried = fits_envelope(lane, payload, plan.slots[send.slot]);
      }
      for (const auto& [peer, slot] : plan.rounds[0].receives) {
        places_[slot].carried = fits_envelope(lane, payload, plan.slots[slot]);
        if (places_[slot].carried) places_[slot].envelope = carrier->enclosed(peer);
      }
    }
    for (std::size_t i = 0; i < places_.size(); ++i) {
      if (places_[i].envelope != nullptr) continue;
      const Slot& slot = plan.slots[i];
      places_[i].offset = stride_;
      stride_ += round_up(payload.bytes(slot, std::min(slot.range.count, chunk)), cache_line);
    }
    staging_ = payload.workspace.staging.reserve(stride_ * depth);
  }

  bool carried(int slot) const { return places_[slot].carried; }

  Chunk chunk(std::size_t index) const {
    return {plan_, chunk_, index, std::span(addresses_).subspan(row(index), places_.size())};
  }

  /// Takes over the places of chunk `index - depth`, which has finished.
  void place(std::size_t index) {
    for (std::size_t i = 0; i < places_.size(); ++i) {
      const Slot& slot = plan_.slots[i];
      const Place& place = places_[i];
      const Range part = chunk_of(slot.range.count, chunk_, index);
      std::byte* address = nullptr;
      if (place.envelope != nullptr) {
        address = place.envelope + payload_.bytes(slot, part.offset);
      } else if ((use_homes_ || place.carried) && part.count > 0) {
        address = payload_.home(slot, part);
      }
      addresses_[row(index) + i] =
          address != nullptr ? address : staging_ + index % depth_ * stride_ + place.offset;
    }
  }

 private:
  struct Place {
    std::size_t offset = 0;
    std::byte* envelope = nullptr;
    bool carried = false;
  };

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

}  // namespace

bool fits_envelope(const Lane& lane, const Payload& payload, const Slot& slot) {
  return !slot.encoded && payload.bytes(slot, slot.range.count) <= lane.limits().inline_bytes;
}

Task execute(Lane& lane, const Plan& plan, Payload& payload, const Agreement* carrier) {
  const std::size_t longest = longest_range(plan);
  if (longest == 0) co_return;
  const std::size_t size = chunk_size(plan, payload, longest);
  const std::size_t chunks = ceil_div(longest, size);
  const std::size_t rounds = plan.rounds.size();
  const std::size_t depth = std::min(chunks, chunks_in_flight(rounds));
  Slots slots(lane, plan, payload, carrier, size, depth);
  Flights flights(lane, depth);

  // All ranks post in the order of these loops, and wait only for what was posted in an earlier
  // tick, so messages match without tags and no wait is circular.
  for (std::size_t tick = 0; tick < chunks + (rounds - 1) * lag; ++tick) {
    if (tick < chunks) slots.place(tick);
    for (std::size_t r = 0; r < rounds && r * lag <= tick; ++r) {
      if (tick - r * lag >= chunks) continue;
      const Chunk chunk = slots.chunk(tick - r * lag);
      const Round& round = plan.rounds[r];
      auto& flight = flights[chunk.index % depth];
      if (flight) co_await lane.land(flight);

      payload.run(round.steps, chunk);

      if (!round.natives.empty()) {
        flight = post_natives(lane, round, payload, chunk);
        continue;
      }
      const auto bytes = [&](int index) -> std::size_t {
        const Slot& slot = plan.slots[index];
        if (r == 0 && slots.carried(index)) return 0;
        return payload.bytes(slot, chunk.of(slot.range.count).count);
      };
      for (const auto& [peer, slot] : round.receives)
        lane.receive(peer, chunk.slots[slot], bytes(slot));
      for (const auto& [peer, slot] : round.sends) lane.send(peer, chunk.slots[slot], bytes(slot));
      flight = lane.post(payload.workspace.device, payload.stream);
    }
  }
}

}  // namespace qccl::detail
