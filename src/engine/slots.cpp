#include "engine/slots.hpp"

#include <utility>

#include "support/memory.hpp"

namespace qccl::detail {

bool fits_envelope(const Team& team, const Plan& plan, const Payload& payload, const Slot& slot) {
  return plan.carry >= (Agreement::uses_bruck(team) ? Carry::alike : Carry::per_peer) &&
         payload.bytes(slot, slot.range.count) <= team.limits().inline_bytes;
}

Slots::Slots(const CallContext& context, const Plan& plan, const Payload& payload,
             const Agreement* carrier, std::size_t chunk, std::size_t depth)
    : plan_(plan),
      payload_(payload),
      chunk_(chunk),
      depth_(depth),
      // In a graph NCCL registers some kinds of memory, and both ends must then have that kind.
      use_homes_(payload.workspace.device == Device::cpu
                     ? context.team.shared().traits().cancellable
                     : !context.capturing()),
      places_(plan.slots.size()),
      addresses_(depth * plan.slots.size()) {
  for (const Round& round : plan.rounds) {
    for (const Transfer& send : round.sends) places_[send.slot].sent = true;
  }
  if (carrier != nullptr) {
    for (const Transfer& send : plan.rounds[0].sends) {
      places_[send.slot].carried =
          fits_envelope(context.team, plan, payload, plan.slots[send.slot]);
    }
    for (const Step& step : plan.rounds[0].steps) {
      if (step.fills && carried(*step.fills)) places_[*step.fills].spent = !step.output;
    }
    for (const auto& [peer, slot] : plan.rounds[0].receives) {
      places_[slot].carried = fits_envelope(context.team, plan, payload, plan.slots[slot]);
      if (places_[slot].carried) places_[slot].envelope = carrier->enclosed(peer);
    }
  }
  for (int slot = 0; slot < std::ssize(places_); ++slot) {
    if (places_[slot].envelope != nullptr || places_[slot].spent) continue;
    stride_ += round_up(bytes(0, slot), cache_line);
  }
  staging_ = payload.workspace.staging.reserve(stride_ * depth);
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

void Slots::place(std::size_t index) {
  std::byte* room = staging_ + index % depth_ * stride_;
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const Slot& slot = plan_.slots[i];
    Place& place = places_[i];
    if (place.spent) continue;
    const Range part = chunk_of(slot.range.count, chunk_, index);
    std::byte*& address = addresses_[row(index) + i];
    if (place.envelope != nullptr) {
      address = place.envelope + payload_.bytes(slot, part.offset);
      continue;
    }
    place.staged =
        std::exchange(room, room + round_up(payload_.bytes(slot, part.count), cache_line));
    address = (use_homes_ || place.carried) && part.count > 0 ? payload_.home(slot, part) : nullptr;
    if (address == nullptr) address = place.staged;
  }
  if (!payload_.bundles) return;
  for (const Round& round : plan_.rounds) {
    for (const auto* transfers : {&round.sends, &round.receives}) {
      each_message(*transfers, [&](int /*peer*/, Run run) { keep_together(index, run); });
    }
  }
}

void Slots::keep_together(std::size_t index, Run run) {
  std::byte** const addresses = &addresses_[row(index)];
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
