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
  ChunkBounds(const Bounds& most, const Payload& payload, const PipelineShape& shape,
              std::size_t count) {
    Payload::Footprint one = payload.footprint(count);
    if (most.raw_below > 0) {
      const std::size_t short_raw = payload.footprint(std::min(count, most.raw_below)).raw_slot;
      one.other_slot = std::max(one.other_slot, short_raw);
    }
    // The room of an fp32 slot may hold two 16-bit ones, and so the headers of two frames.
    const auto room = [&](std::size_t bytes) {
      return shape.framed ? 2 * (frame_room(bytes) + cache_line) : round_up(bytes, cache_line);
    };
    staged = most.raw_slots * room(one.raw_slot) + most.other_slots * room(one.other_slot);
    scratch = one.scratch;
    // What is only lent does not travel.
    const bool raw_travels = most.raw_slots > 0 && !(most.raw_stays && shape.lends);
    message = std::max(raw_travels ? one.raw_slot : 0, most.other_slots > 0 ? one.other_slot : 0) *
              (payload.bundles ? most.bundled : 1);
  }

  std::size_t staged, scratch, message;
};

/// The most elements a chunk that the workspace's limits allow, which all ranks work out alike. A
/// plan whose `longest` range is shorter than that may stop there.
std::size_t chunk_size(const Plan& plan, const Payload& payload, const Link& link,
                       const PipelineShape& shape, std::size_t longest, std::size_t most_bytes) {
  const Workspace& workspace = payload.workspace;
  const auto fits = [&](std::size_t count) {
    const ChunkBounds most(plan.most, payload, shape, count);
    const bool finer = link.is_long() && plan.most.peers > 1 && most.message > efficient_bytes;
    return (finer ? std::max(shape.depth, chunks_a_long_window) : shape.depth) * most.staged <=
               workspace.staging.limit() &&
           most.scratch <= workspace.scratch.limit() && most.message <= most_bytes;
  };
  // No chunk is longer than this, which also keeps the products above in range.
  const std::size_t ceiling = std::min(workspace.scratch.limit(), 8 * most_bytes);
  if (const std::size_t whole = round_up(std::max<std::size_t>(longest, 1), granule);
      whole <= ceiling && fits(whole)) {
    return whole;
  }
  std::size_t size = 0;
  for (std::size_t step = std::bit_floor(ceiling); step >= granule; step /= 2) {
    if (fits(size + step)) size += step;
  }
  return std::max(size, granule);
}

/// The chunk of a call with frames, given its shape without them.
std::size_t framed_chunk(const Team& team, const Plan& plan, const Payload& payload,
                         PipelineShape shape, std::size_t longest) {
  const Link& link = team.link();
  const std::size_t usual = payload.workspace.chunk_bytes;
  const std::size_t plain = chunk_size(plan, payload, link, shape, longest, usual);
  shape.framed = true;
  if (plan.most.other_slots == 0) {
    // Where the processor may be the limit, messages should be as large after they have shrunk.
    const bool grows = link.networked && !link.is_slow() && !link.is_long() &&
                       team.limits().config.chunk_bytes == 0;
    return chunk_size(plan, payload, link, shape, longest, grows ? 3 * usual : usual);
  }
  // An envelope holds an encoded slot's chunks end to end, as they were cut before frames were
  // agreed on. So chunks may shrink only while one still holds all that an envelope can.
  const std::size_t smaller = chunk_size(plan, payload, link, shape, longest, usual);
  const bool safe = plan.carry == Carry::never ||
                    payload.footprint(smaller).other_slot >= team.limits().inline_bytes;
  return safe ? smaller : plain;
}

}  // namespace

PipelineShape::PipelineShape(const Team& team, const Plan& plan, const Payload& payload)
    : waves(team.shared().stream_ordered() != nullptr || team.link().is_long()
                ? 1
                : std::max<std::size_t>(ceil_div(plan.most.peers, peers_in_flight), 1)),
      lends(payload.workspace.device == Device::cpu && team.shared().traits().lends),
      waits(plan.rounds.size() - (lends ? 0 : 1)),
      depth(waves > 1 || team.shared().stream_ordered() != nullptr ? 1 : 2 * waits + 1) {
  cut(plan, payload,
      chunk_size(plan, payload, team.link(), *this, plan.longest, payload.workspace.chunk_bytes));
}

PipelineShape::PipelineShape(const CallContext& context, const Plan& plan, const Payload& payload)
    : PipelineShape(context.team, plan, payload) {
  const Team& team = context.team;
  const Framing framing = context.lossless.framing;
  if (framing == Framing::never || plan.most.peers == 0) return;
  // Only in an all_to_all do the ranks' plans differ in their longest range.
  const std::size_t longest =
      context.collective == Collective::all_to_all ? context.lossless.longest : plan.longest;
  if (framing != Framing::always) {
    if (!team.link().networked) return;
    const ChunkBounds whole(plan.most, payload, *this, longest);
    if (whole.message < least_framed_bytes ||
        !may_pay(team.link(), plan.most.peers * whole.message, whole.staged,
                 payload.workspace.staging.limit())) {
      return;
    }
    timed_bytes = whole.message * (plan.rounds.size() - 1);
    if (framing == Framing::declined) return;
  }
  PipelineShape with_frames = *this;
  with_frames.framed = true;
  with_frames.cut(plan, payload, framed_chunk(team, plan, payload, *this, longest));
  if (with_frames.chunk_bytes <= payload.workspace.staging.limit()) *this = with_frames;
}

void PipelineShape::cut(const Plan& plan, const Payload& payload, std::size_t elements) {
  chunk = elements;
  chunks = ceil_div(plan.longest, chunk);
  chunk_bytes = ChunkBounds(plan.most, payload, *this, chunk).staged;
  // With very many ranks, even chunks of one granule are large.
  while (depth > 1 && depth * chunk_bytes > payload.workspace.staging.limit()) --depth;
}

}  // namespace qccl::detail
