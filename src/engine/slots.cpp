#include "engine/slots.hpp"

#include <utility>

#include "support/memory.hpp"

namespace qccl::detail {

Slots::Slots(const CallContext& context, const Plan& plan, const Payload& payload,
             const Agreement* carrier, const PipelineShape& shape)
    : plan_(plan),
      payload_(payload),
      chunk_(shape.chunk),
      // A transport sees only the frames of messages that have them.
      // In a graph NCCL registers some kinds of memory, and both ends must then have that kind.
      use_homes_(payload.workspace.device == Device::cpu
                     ? context.team.shared().traits().cancellable || (shape.framed && !shape.lends)
                     : !context.capturing()),
      places_(plan.slots.size()) {
  for (const Round& round : plan.rounds) {
    for (const Transfer& send : round.sends) places_[send.slot].sent = true;
  }
  if (carrier != nullptr) {
    const auto fits = [&](int index) {
      const Slot& slot = plan.slots[index];
      return carrier->carries(plan, payload.bytes(slot, slot.range.count));
    };
    for (const Transfer& send : plan.rounds[0].sends) places_[send.slot].carried = fits(send.slot);
    for (const Step& step : plan.rounds[0].steps) {
      if (step.fills && carried(*step.fills)) places_[*step.fills].spent = !step.output;
    }
    for (const Step& step : plan.rounds[1].steps) {
      for (int term = 0; term < step.sources.count; ++term)
        places_[step.sources[term]].spent = false;
    }
    for (const auto& [peer, slot] : plan.rounds[0].receives) {
      places_[slot].carried = fits(slot);
      if (places_[slot].carried) places_[slot].envelope = carrier->enclosed(peer);
    }
  }
  for (std::size_t i = 0; i < places_.size(); ++i) {
    Place& place = places_[i];
    place.stages = place.envelope == nullptr && !place.spent &&
                   (payload.bundles || home(i, {0, plan.slots[i].range.count}) == nullptr);
  }
}

std::byte* Slots::home(std::size_t slot, Range part) const {
  const bool allowed = (use_homes_ || places_[slot].carried) && part.count > 0;
  return allowed ? payload_.home(plan_.slots[slot], part) : nullptr;
}

std::size_t Slots::bytes(std::size_t index, int slot) const {
  const Slot& of = plan_.slots[slot];
  return payload_.bytes(of, chunk_of(of.range.count, chunk_, index).count);
}

std::size_t Slots::bytes(std::size_t index, Run run) const {
  std::size_t end = 0;
  for (int slot = run.first; slot < run.first + run.count; ++slot) {
    if (const std::size_t size = bytes(index, slot)) end = round_up(end, cache_line) + size;
  }
  return end;
}

void Slots::place(std::size_t index, std::byte* room, std::vector<std::byte*>& addresses) {
  addresses.assign(places_.size(), nullptr);
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const Slot& slot = plan_.slots[i];
    Place& place = places_[i];
    if (place.spent) continue;
    const Range part = chunk_of(slot.range.count, chunk_, index);
    if (place.envelope != nullptr) {
      addresses[i] = place.envelope + payload_.bytes(slot, part.offset);
      continue;
    }
    if (slot.follows && places_[*slot.follows].stages) {
      place.staged = places_[*slot.follows].staged;
    } else if (place.stages) {
      place.staged =
          std::exchange(room, room + round_up(payload_.bytes(slot, part.count), cache_line));
    }
    addresses[i] = home(i, part);
    if (addresses[i] == nullptr) addresses[i] = place.staged;
  }
  if (!payload_.bundles) return;
  for (const Round& round : plan_.rounds) {
    for (const auto* transfers : {&round.sends, &round.receives}) {
      each_message(*transfers,
                   [&](int /*peer*/, Run run) { keep_together(index, run, addresses); });
    }
  }
}

void Slots::keep_together(std::size_t index, Run run, std::span<std::byte*> addresses) const {
  const int end = run.first + run.count;
  bool adjacent = true;
  for (int slot = run.first + 1; slot < end && adjacent; ++slot) {
    const std::size_t size = bytes(index, slot - 1);
    adjacent = size % cache_line == 0 && addresses[slot] == addresses[slot - 1] + size;
  }
  for (int slot = run.first; slot < end && !adjacent; ++slot)
    addresses[slot] = places_[slot].staged;
}

}  // namespace qccl::detail
