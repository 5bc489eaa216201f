#include "engine/slots.hpp"

#include <algorithm>

#include "support/memory.hpp"

namespace qccl::detail {

bool fits_envelope(const Lane& lane, const Plan& plan, const Payload& payload, const Slot& slot) {
  return plan.carry >= (Agreement::gossips(lane) ? Carry::alike : Carry::per_peer) &&
         payload.bytes(slot, slot.range.count) <= lane.limits().inline_bytes;
}

Slots::Slots(const Lane& lane, const Plan& plan, const Payload& payload, const Agreement* carrier,
             std::size_t chunk, std::size_t depth)
    : plan_(plan),
      payload_(payload),
      chunk_(chunk),
      depth_(depth),
      use_homes_(payload.workspace.device != Device::cpu || lane.fabric().traits().cancellable),
      places_(plan.slots.size()),
      addresses_(depth * plan.slots.size()) {
  for (const Round& round : plan.rounds) {
    for (const Transfer& send : round.sends) places_[send.slot].sent = true;
  }
  if (carrier != nullptr) {
    for (const Transfer& send : plan.rounds[0].sends) {
      places_[send.slot].carried = fits_envelope(lane, plan, payload, plan.slots[send.slot]);
    }
    for (const Step& step : plan.rounds[0].steps) {
      if (step.fills && carried(*step.fills)) places_[*step.fills].spent = !step.output;
    }
    for (const auto& [peer, slot] : plan.rounds[0].receives) {
      places_[slot].carried = fits_envelope(lane, plan, payload, plan.slots[slot]);
      if (places_[slot].carried) places_[slot].envelope = carrier->enclosed(peer);
    }
  }
  for (std::size_t i = 0; i < places_.size(); ++i) {
    if (places_[i].envelope != nullptr || places_[i].spent) continue;
    const Slot& slot = plan.slots[i];
    places_[i].offset = stride_;
    stride_ += round_up(payload.bytes(slot, std::min(slot.range.count, chunk)), cache_line);
  }
  staging_ = payload.workspace.staging.reserve(stride_ * depth);
}

void Slots::place(std::size_t index) {
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const Slot& slot = plan_.slots[i];
    const Place& place = places_[i];
    if (place.spent) continue;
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

}  // namespace qccl::detail
