#include "engine/pipeline_shape.hpp"

#include <algorithm>
#include <bit>

#include "support/memory.hpp"

namespace qccl::detail {
namespace {

/// About the most peers that a rank sends to at a time.
constexpr std::size_t peers_in_flight = 32;

/// The most elements a chunk that the workspace's limits allow, which all ranks work out alike. A
/// rank whose longest range is shorter than that may stop there.
std::size_t chunk_size(const Plan& plan, const Payload& payload, std::size_t depth,
                       std::size_t longest) {
  const Workspace& workspace = payload.workspace;
  const Bounds& most = plan.most;
  const auto fits = [&](std::size_t count) {
    const auto [raw, other, scratch] = payload.footprint(count);
    const std::size_t staged =
        most.raw_slots * round_up(raw, cache_line) + most.other_slots * round_up(other, cache_line);
    const std::size_t slot =
        std::max(most.raw_slots > 0 ? raw : 0, most.other_slots > 0 ? other : 0);
    return depth * staged <= workspace.staging.limit() && scratch <= workspace.scratch.limit() &&
           slot * (payload.bundles ? most.bundled : 1) <= workspace.chunk_bytes;
  };
  // No chunk is longer than this, which also keeps the products above in range.
  const std::size_t ceiling = std::min(workspace.scratch.limit(), 8 * workspace.chunk_bytes);
  if (const std::size_t whole = round_up(longest, granule); whole <= ceiling && fits(whole))
    return whole;
  std::size_t size = 0;
  for (std::size_t step = std::bit_floor(ceiling); step >= granule; step /= 2) {
    if (fits(size + step)) size += step;
  }
  return std::max(size, granule);
}

std::size_t longest_range(const Plan& plan) {
  std::size_t longest = 0;
  for (const Slot& slot : plan.slots) longest = std::max(longest, slot.range.count);
  for (const Round& round : plan.rounds) {
    for (const Step& step : round.steps) longest = std::max(longest, step.count);
  }
  return longest;
}

}  // namespace

PipelineShape::PipelineShape(const Team& team, const Plan& plan, const Payload& payload)
    : waves(team.shared().stream_ordered() != nullptr || plan.most.peers <= peers_in_flight
                ? 1
                : ceil_div(plan.most.peers, peers_in_flight)),
      lag(waves > 1 || team.shared().stream_ordered() != nullptr ? 0 : 2),
      lends(payload.workspace.device == Device::cpu && team.shared().traits().lends) {
  const std::size_t deepest = (plan.rounds.size() - (lends ? 0 : 1)) * lag + 1;
  const std::size_t longest = longest_range(plan);
  chunk = chunk_size(plan, payload, deepest, std::max<std::size_t>(longest, 1));
  chunks = ceil_div(longest, chunk);
  depth = std::min(chunks, deepest);
}

}  // namespace qccl::detail
