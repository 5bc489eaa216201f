#include "plan/compose.hpp"

namespace qccl::detail {
namespace {

Step shifted(Step step, const SectionPlan& section, int slots) {
  step.sources.first += slots;
  if (step.neighbours) step.neighbours->first += slots;
  if (step.fills) *step.fills += slots;
  if (step.input) *step.input += section.input;
  if (step.output) *step.output += section.output;
  return step;
}

/// Consecutive transfers of one peer would count as a bundle, so `gap` goes between two sections'.
void append(std::vector<Transfer>& to, std::span<const Transfer> transfers, int slots,
            Transfer gap) {
  if (!to.empty() && !transfers.empty() && to.back().peer == transfers[0].peer) to.push_back(gap);
  for (const auto& [peer, slot] : transfers) to.push_back({peer, slot + slots});
}

/// How many slots of a kind there are in the longest plan that has any.
std::size_t slots_of_longest(std::span<const SectionPlan> sections, std::size_t Bounds::* kind) {
  const auto length = [&](const SectionPlan& each) {
    return each.plan.most.*kind > 0 ? each.plan.longest : 0;
  };
  return std::ranges::max_element(sections, {}, length)->plan.most.*kind;
}

}  // namespace

Plan plan::concatenate(Ranks ranks, std::span<const SectionPlan> sections) {
  // The first slot is empty, so its transfers move nothing.
  Plan all{.slots = std::vector<Slot>(1),
           .rounds = std::vector<Round>(sections[0].plan.rounds.size())};
  const Transfer gap{ranks.rank, 0};
  for (std::uint32_t number = 0; number < sections.size(); ++number) {
    const SectionPlan& section = sections[number];
    const auto slots = static_cast<int>(all.slots.size());
    for (Slot slot : section.plan.slots) {
      slot.range.offset += slot.home == Home::output ? section.output : section.input;
      slot.section = number;
      if (slot.follows) *slot.follows += slots;
      all.slots.push_back(slot);
    }
    for (std::size_t index = 0; index < all.rounds.size(); ++index) {
      const Round& round = section.plan.rounds[index];
      Round& to = all.rounds[index];
      for (const Step& step : round.steps) to.steps.push_back(shifted(step, section, slots));
      append(to.sends, round.sends, slots, gap);
      append(to.receives, round.receives, slots, gap);
    }
    const Bounds& most = section.plan.most;
    all.most.raw_below = std::max(all.most.raw_below, most.raw_below);
    all.most.raw_stays = most.raw_stays && (number == 0 || all.most.raw_stays);
    all.longest = std::max(all.longest, section.plan.longest);
    all.most.peers = std::max(all.most.peers, most.peers);
    all.most.bundled = std::max(all.most.bundled, most.bundled);
  }
  all.most.raw_slots = slots_of_longest(sections, &Bounds::raw_slots);
  all.most.other_slots = slots_of_longest(sections, &Bounds::other_slots);
  return all;
}

void plan::widen_results(Plan& plan) {
  std::vector<bool> of_input(plan.slots.size());
  for (const Transfer& receive : plan.rounds[0].receives) of_input[receive.slot] = true;
  for (std::size_t index = 0; index < plan.slots.size(); ++index) {
    Slot& slot = plan.slots[index];
    if (!slot.raw() || slot.home == Home::input || of_input[index]) continue;
    slot.kind = SlotKind::wide;
    slot.follows.reset();
  }
}

}  // namespace qccl::detail
