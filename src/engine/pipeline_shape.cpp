#include "engine/pipeline_shape.hpp"

#include <algorithm>
#include <bit>

#include "support/memory.hpp"

namespace qccl::detail {
namespace {

/// About the most peers that a rank sends to at a time, unless the link is long.
constexpr std::size_t peers_in_flight = 32;
/// On a long link, the time that a chunk takes to leave for several peers adds to the delay that
/// the window must cover. So the window has this many chunks, unless their messages would be less
/// than efficient.
constexpr std::size_t chunks_a_long_window = 64, efficient_bytes = std::size_t{64} << 10;

/// What no rank's chunk of so many elements exceeds, in bytes.
struct ChunkBounds {
  ChunkBounds(const Bounds& most, const Payload& payload, bool lends, std::size_t count) {
    Payload::Footprint one = payload.footprint(count);
    if (most.raw_below > 0) {
      const std::size_t short_raw = payload.footprint(std::min(count, most.raw_below)).raw_slot;
      one.other_slot = std::max(one.other_slot, short_raw);
    }
    staged = most.raw_slots * round_up(one.raw_slot, cache_line) +
             most.other_slots * round_up(one.other_slot, cache_line);
    scratch = one.scratch;
    // What is only lent does not travel.
    const bool raw_travels = most.raw_slots > 0 && !(most.raw_stays && lends);
    message = std::max(raw_travels ? one.raw_slot : 0, most.other_slots > 0 ? one.other_slot : 0) *
              (payload.bundles ? most.bundled : 1);
  }

  std::size_t staged, scratch, message;
};

/// The most elements a chunk that the workspace's limits allow, which all ranks work out alike. A
/// plan whose longest range is shorter than that may stop there.
std::size_t chunk_size(const Plan& plan, const Payload& payload, const Link& link, bool lends,
                       std::size_t depth) {
  const Workspace& workspace = payload.workspace;
  const auto fits = [&](std::size_t count) {
    const ChunkBounds most(plan.most, payload, lends, count);
    const bool finer = link.is_long() && plan.most.peers > 1 && most.message > efficient_bytes;
    return (finer ? std::max(depth, chunks_a_long_window) : depth) * most.staged <=
               workspace.staging.limit() &&
           most.scratch <= workspace.scratch.limit() && most.message <= workspace.chunk_bytes;
  };
  // No chunk is longer than this, which also keeps the products above in range.
  const std::size_t ceiling = std::min(workspace.scratch.limit(), 8 * workspace.chunk_bytes);
  if (const std::size_t whole = round_up(std::max<std::size_t>(plan.longest, 1), granule);
      whole <= ceiling && fits(whole)) {
    return whole;
  }
  std::size_t size = 0;
  for (std::size_t step = std::bit_floor(ceiling); step >= granule; step /= 2) {
    if (fits(size + step)) size += step;
  }
  return std::max(size, granule);
}

}  // namespace

PipelineShape::PipelineShape(const Team& team, const Plan& plan, const Payload& payload)
    : waves(team.shared().stream_ordered() != nullptr || team.link().is_long()
                ? 1
                : std::max<std::size_t>(ceil_div(plan.most.peers, peers_in_flight), 1)),
      lends(payload.workspace.device == Device::cpu && team.shared().traits().lends),
      waits(plan.rounds.size() - (lends ? 0 : 1)),
      depth(waves > 1 || team.shared().stream_ordered() != nullptr ? 1 : 2 * waits + 1),
      chunk(chunk_size(plan, payload, team.link(), lends, depth)),
      chunks(ceil_div(plan.longest, chunk)),
      chunk_bytes(ChunkBounds(plan.most, payload, lends, chunk).staged) {
  // With very many ranks, even chunks of one granule are large.
  while (depth > 1 && depth * chunk_bytes > payload.workspace.staging.limit()) --depth;
}

}  // namespace qccl::detail
