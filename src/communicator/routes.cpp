#include "communicator/routes.hpp"

#include <algorithm>

#include "communicator/arguments.hpp"
#include "engine/gossip.hpp"
#include "format/layout.hpp"

namespace qccl::detail {
namespace {

/// Below this a rank, the messages of a sharded broadcast cost more than their bytes.
constexpr std::size_t least_shard_bytes = std::size_t{16} << 10;

constexpr std::size_t most_for_one_hop = std::size_t{512} << 10;

/// Whether a call on `bytes` is worth a plan with two levels. On NCCL, where each peer takes a
/// connection, even a small one is, if its result is the same on `any_plan`.
bool spans_hosts(const Lane& lane, std::size_t bytes, bool any_plan = true) {
  return lane.hosts().two_level() &&
         (bytes >= exact_below_bytes || (any_plan && lane.clique() != nullptr));
}

/// Whether a host's partial result is as good as its terms when it has the tensor's own dtype.
bool dtype_holds_partials(DType dtype, Op op) {
  if (op == Op::min || op == Op::max) return true;
  const bool accumulates_wider = dtype == DType::float16 || dtype == DType::bfloat16 ||
                                 dtype == DType::float8_e4m3fn || dtype == DType::float8_e5m2;
  return op != Op::avg && !accumulates_wider;
}

/// Into the root come all its `senders`' inputs, or one input and the raw result.
Route reduce_route(const Reduction& reduction, int senders) {
  const std::size_t raw = bits_of(reduction.dtype);
  const std::size_t sent = reduction.lossy ? code_bits(reduction.format.encoding) : raw;
  return static_cast<std::size_t>(senders) * sent <= raw ? Route::direct : Route::sharded;
}

}  // namespace

bool goes_native(const Lane& lane, Collective collective, DType dtype, Op op,
                 std::span<const Range> gathered) {
  if (lane.clique() == nullptr || lane.ranks().size == 1) return false;
  // In a graph both ends must pass NCCL one kind of memory, and only staging memory is sure to be.
  if (collective == Collective::send || collective == Collective::recv) return !lane.capturing;
  if (reduces(collective)) return nccl_reduces(dtype, op);
  const auto as_first = [&](Range part) { return part.count == gathered[0].count; };
  return collective != Collective::all_to_all && std::ranges::all_of(gathered, as_first);
}

Plan gather_plan(const Lane& lane, std::span<const Range> parts, std::size_t bytes, bool encoded) {
  return spans_hosts(lane, bytes)
             ? two_level::all_gather(lane.ranks(), lane.hosts(), parts, encoded)
             : plan::all_gather(lane.ranks(), parts, encoded);
}

Plan broadcast_plan(const Lane& lane, std::size_t count, int root, std::size_t bytes,
                    bool encoded) {
  const Ranks ranks = lane.ranks();
  if (lane.clique() != nullptr && spans_hosts(lane, bytes)) {
    return two_level::broadcast(ranks, lane.hosts(), count, root, encoded);
  }
  if (ranks.size <= 2 || bytes <= lane.limits().small_bytes) {
    return plan::broadcast(ranks, count, root, Route::direct, encoded);
  }
  if (ranks.size > gossip_above &&
      bytes / static_cast<std::size_t>(ranks.size) < least_shard_bytes) {
    return plan::broadcast_tree(ranks, count, root, encoded);
  }
  return spans_hosts(lane, bytes) ? two_level::broadcast(ranks, lane.hosts(), count, root, encoded)
                                  : plan::broadcast(ranks, count, root, Route::sharded, encoded);
}

Plan reduction_plan(const Lane& lane, const Reduction& reduction) {
  const auto& [collective, dtype, op, format, lossy, count, root, parts] = reduction;
  const Ranks ranks = lane.ranks();
  const bool scatters = collective == Collective::reduce_scatter;
  const bool rooted = collective == Collective::reduce;

  // A host's sum that is encoded and not lossy travels as fp32.
  const bool encoded = lossy || !dtype_holds_partials(dtype, op);
  const std::size_t bytes = bytes_of(dtype, count);
  const bool any_order = op == Op::min || op == Op::max || dtype < DType::float16;  // Integers.
  if (spans_hosts(lane, bytes, any_order) &&
      (!encoded || (is_compressible(dtype) && op <= Op::avg))) {
    const Hosts& hosts = lane.hosts();
    if (scatters) return two_level::reduce_scatter(ranks, hosts, parts, encoded);
    if (!rooted) return two_level::all_reduce(ranks, hosts, count, {encoded, lossy});
    return two_level::reduce(ranks, hosts, count, root, reduce_route(reduction, hosts.size() - 1),
                             encoded);
  }

  if (scatters) return plan::reduce_scatter(ranks, parts, lossy);
  // Two ranks send as much either way, so twice the arithmetic saves a hop. That pays only where
  // the input need not be staged.
  const bool saves_a_hop =
      ranks.size == 2 && lane.fabric().traits().cancellable && bytes <= most_for_one_hop;
  const bool small =
      ranks.size == 1 || (!lossy && (bytes <= lane.limits().small_bytes || saves_a_hop));
  if (!rooted)
    return plan::all_reduce(ranks, count, small ? Route::direct : Route::sharded, {lossy, lossy});
  return plan::reduce(ranks, count, root,
                      small ? Route::direct : reduce_route(reduction, ranks.size - 1), lossy);
}

}  // namespace qccl::detail
