#include "communicator/routes.hpp"

#include <algorithm>

#include "engine/bruck.hpp"
#include "format/layout.hpp"
#include "support/memory.hpp"

namespace qccl::detail {
namespace {

/// Below this a rank, the messages of a sharded broadcast cost more than their bytes.
constexpr std::size_t least_shard_bytes = std::size_t{16} << 10;

constexpr std::size_t most_for_one_hop = std::size_t{512} << 10;
/// What a rank sends in all, in a lossy call.
constexpr std::size_t most_encoded_for_one_hop = std::size_t{32} << 10;

/// Whether a call on `bytes` is worth a plan with two levels. On NCCL, where each peer takes a
/// connection, even a small one is, if its result is the same on `any_plan`.
bool spans_hosts(const Team& team, std::size_t bytes, bool any_plan = true) {
  return team.hosts().two_level() &&
         (bytes >= exact_below_bytes || (any_plan && team.clique() != nullptr));
}

/// Whether a host's partial result is as good as its terms when it has the tensor's own dtype.
bool dtype_holds_partials(DType dtype, Op op) {
  if (op == Op::min || op == Op::max) return true;
  const bool accumulates_wider = dtype == DType::float16 || dtype == DType::bfloat16 ||
                                 dtype == DType::float8_e4m3fn || dtype == DType::float8_e5m2;
  return op != Op::avg && !accumulates_wider;
}

/// Whether whole tensors of `bytes` should go straight to every peer. Being `small` is enough
/// unless a network makes their bytes dearer than a hop, and on a long link it is not needed.
bool goes_direct(const Team& team, std::size_t bytes, bool small) {
  const Link& link = team.link();
  if (!link.networked || (!small && !link.is_long())) return small;
  const RouteModel model{link, team.ranks(), team.limits().inline_bytes};
  return model.direct(bytes) <= model.sharded(bytes);
}

/// Into the root come all its `senders`' inputs, or one input and the raw result.
Route reduce_route(const Reduction& reduction, int senders) {
  const std::size_t raw = bits_of(reduction.dtype);
  const std::size_t sent = reduction.lossy ? code_bits(reduction.format.encoding) : raw;
  return static_cast<std::size_t>(senders) * sent <= raw ? Route::direct : Route::sharded;
}

}  // namespace

double RouteModel::direct(std::size_t bytes) const {
  return link.seconds(bytes <= room ? 1 : 2, ranks.peers() * bytes);
}

double RouteModel::sharded(std::size_t bytes) const {
  const std::size_t shard = ceil_div(bytes, static_cast<std::size_t>(ranks.size));
  const bool rides = shard <= room && ranks.size <= bruck_above;
  return link.seconds(rides ? 2 : 3, 2 * ranks.peers() * shard);
}

bool encodes_whole(Ranks ranks, std::size_t bytes, std::size_t encoded) {
  return bytes < exact_below_bytes && ranks.peers() * encoded <= most_encoded_for_one_hop;
}

bool goes_native(const CallContext& context, DType dtype, Op op, std::span<const Range> gathered) {
  const Collective collective = context.collective;
  if (context.team.clique() == nullptr || context.team.ranks().size == 1) return false;
  // In a graph both ends must pass NCCL one kind of memory, and only staging memory is sure to be.
  if (collective == Collective::send || collective == Collective::recv) return !context.capturing();
  if (reduces(collective)) return nccl_reduces(dtype, op);
  const auto as_first = [&](Range part) { return part.count == gathered[0].count; };
  return collective != Collective::all_to_all && std::ranges::all_of(gathered, as_first);
}

bool frames_go_direct(const CallContext& context, std::size_t bytes) {
  const Team& team = context.team;
  // Smaller shards may have left already, in the envelopes.
  return team.ranks().size == 2 && context.lossless.framing >= Framing::advised &&
         bytes > 3 * team.limits().inline_bytes &&
         may_pay(team.link(), bytes, 2 * bytes, team.limits().host_budget / 2);
}

Plan gather_plan(const Team& team, std::span<const Range> parts, std::size_t bytes, SlotKind kind) {
  return spans_hosts(team, bytes) ? two_level::all_gather(team.ranks(), team.hosts(), parts, kind)
                                  : plan::all_gather(team.ranks(), parts, kind);
}

Plan broadcast_plan(const Team& team, std::size_t count, int root, std::size_t bytes,
                    SlotKind kind) {
  const Ranks ranks = team.ranks();
  if (team.clique() != nullptr && spans_hosts(team, bytes)) {
    return two_level::broadcast(ranks, team.hosts(), count, root, kind);
  }
  if (ranks.size <= 2 || goes_direct(team, bytes, bytes <= team.limits().small_bytes)) {
    return plan::broadcast(ranks, count, root, Route::direct, kind);
  }
  if (ranks.size > bruck_above &&
      bytes / static_cast<std::size_t>(ranks.size) < least_shard_bytes) {
    return plan::broadcast_tree(ranks, count, root, kind);
  }
  return spans_hosts(team, bytes) ? two_level::broadcast(ranks, team.hosts(), count, root, kind)
                                  : plan::broadcast(ranks, count, root, Route::sharded, kind);
}

Plan reduction_plan(const Team& team, const Reduction& reduction) {
  const auto& [collective, dtype, op, format, lossy, count, root, parts] = reduction;
  const Ranks ranks = team.ranks();
  const bool scatters = collective == Collective::reduce_scatter;
  const bool rooted = collective == Collective::reduce;

  const SlotKind sent = lossy ? SlotKind::encoded : SlotKind::raw;
  const SlotKind host_sums = lossy || dtype_holds_partials(dtype, op) ? sent : SlotKind::wide;
  const std::size_t bytes = bytes_of(dtype, count);
  const bool any_order = op == Op::min || op == Op::max || dtype < DType::float16;  // Integers.
  // A lossy sum has one order and one error bound, whatever its size.
  if ((lossy ? team.hosts().two_level() : spans_hosts(team, bytes, any_order)) &&
      (host_sums != SlotKind::wide || (is_compressible(dtype) && op <= Op::avg))) {
    const Hosts& hosts = team.hosts();
    if (scatters) return two_level::reduce_scatter(ranks, hosts, parts, host_sums);
    if (!rooted) return two_level::all_reduce(ranks, hosts, count, {host_sums, sent});
    return two_level::reduce(ranks, hosts, count, root, reduce_route(reduction, hosts.size() - 1),
                             host_sums);
  }

  if (scatters) return plan::reduce_scatter(ranks, parts, sent);
  // Two ranks send as much either way, so twice the arithmetic saves a hop. That pays only where
  // the input need not be staged.
  const bool saves_a_hop =
      ranks.size == 2 && team.shared().traits().cancellable && bytes <= most_for_one_hop;
  const bool small =
      ranks.size == 1 ||
      (!lossy && goes_direct(team, bytes, bytes <= team.limits().small_bytes || saves_a_hop));
  // The routes round a lossy result differently, so here the link has no say.
  const bool tiny = lossy && encodes_whole(ranks, bytes, encoded_bytes(format, count));
  if (!rooted) {
    return plan::all_reduce(ranks, count, small || tiny ? Route::direct : Route::sharded,
                            {sent, sent});
  }
  return plan::reduce(ranks, count, root,
                      small ? Route::direct : reduce_route(reduction, ranks.size - 1), sent);
}

}  // namespace qccl::detail
