#pragma once

#include <cstddef>
#include <span>

#include "engine/call_context.hpp"
#include "plan/plan.hpp"

// Which plan serves a call. Every choice depends only on what the ranks have agreed on.
namespace qccl::detail {

/// The seconds that a link takes for an all_reduce of so many bytes, by each route. The agreement
/// takes a hop, and a first round that fits the `room` of an envelope goes with it.
struct RouteModel {
  double direct(std::size_t bytes) const;
  double sharded(std::size_t bytes) const;

  Link link;
  Ranks ranks;
  std::size_t room;
};

/// Whether a lossy all_reduce of `bytes`, which take `encoded` on the wire, goes direct.
bool encodes_whole(Ranks ranks, std::size_t bytes, std::size_t encoded);

/// Whether a call that travels exact goes to the transport's own collective, and needs no plan.
/// `gathered` has the parts of an all_gather.
bool goes_native(const CallContext& context, DType dtype, Op op,
                 std::span<const Range> gathered = {});

/// `bytes` is the size of the whole output. Values travel unchanged once encoded, so the result is
/// the same on every plan.
Plan gather_plan(const Team& team, std::span<const Range> parts, std::size_t bytes, SlotKind kind);
Plan broadcast_plan(const Team& team, std::size_t count, int root, std::size_t bytes,
                    SlotKind kind);

/// Whether an exact all_reduce of `bytes` should go direct after all, now that the ranks have
/// agreed on frames. Two ranks send as many values either way, and inputs shrink more than their
/// sums do.
bool frames_go_direct(const CallContext& context, std::size_t bytes);

/// An all_reduce, reduce or reduce_scatter of dense values.
struct Reduction {
  Collective collective;
  DType dtype;
  Op op;
  /// What the call names, and whether it applies.
  Format format;
  bool lossy = false;
  /// Of the input.
  std::size_t count = 0;
  int root = 0;
  /// For reduce_scatter.
  std::span<const Range> parts;
};

/// A lossy plan decides which terms stay unquantized, so it depends only on the format, the dtype
/// and the layout of the ranks.
Plan reduction_plan(const Team& team, const Reduction& reduction);

}  // namespace qccl::detail
