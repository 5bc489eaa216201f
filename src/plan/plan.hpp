#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "plan/hosts.hpp"

// A plan is one rank's share of a collective, as a value that depends only on sizes and ranks. It
// has slots, each of which holds a range of values, and rounds. A round first runs its steps, which
// compute slots or the output from other slots and the input, and then sends and receives slots. A
// part is a rank's range of a tensor as the caller cut it, and a shard one as the plan did.
namespace qccl::detail {

/// Consecutive elements.
struct Range {
  std::size_t offset = 0;
  std::size_t count = 0;
};

/// The elements of chunk `index` among `count` of them. Past the last chunk there are none.
constexpr Range chunk_of(std::size_t count, std::size_t chunk, std::size_t index) {
  const std::size_t offset = std::min(count, index * chunk);
  return {offset, std::min(chunk, count - offset)};
}

/// The tensor that holds the same values as a slot, and so can stand in for it.
enum class Home : std::uint8_t { none, input, output };

/// How a slot holds its values.
enum class SlotKind : std::uint8_t {
  /// As the tensor does.
  raw,
  /// In the call's lossy format.
  encoded,
  /// As a host's sums in fp32, in an exact reduction whose own dtype would round them.
  wide,
  /// As the caller's quantized codes, with their scales.
  codes,
};

/// A message's worth of values, staged a chunk at a time.
struct Slot {
  /// The offset is into the home.
  Range range;
  Home home = Home::none;
  SlotKind kind = SlotKind::raw;
  /// The rank that fills it or, in a two-level plan, whose part it holds.
  int origin = 0;
  /// A slot of the same size whose memory this one may take, because this one is the answer to it.
  std::optional<int> follows;
  /// In a concatenation of plans, the number of the one that it came from.
  std::uint32_t section = 0;

  bool raw() const { return kind == SlotKind::raw; }
};

/// Slots that are terms of a sum: `count` of them, `stride` apart from `first` on. This rank's own
/// term comes before number `own`.
struct Terms {
  int first = 0;
  int count = 0;
  int own = 0;
  int stride = 1;

  int operator[](int term) const { return first + term * stride; }
};

/// Combines slots and this rank's input, and writes the result to a slot, the output or both.
struct Step {
  std::size_t count = 0;
  Terms sources;
  std::optional<std::size_t> input;
  std::optional<std::size_t> output;
  std::optional<int> fills;
  /// In a two-level reduction, the input stands for the whole host: it is first reduced with these.
  std::optional<Terms> neighbours;

  /// Whether it makes a result of the terms of several ranks or hosts.
  bool totals() const { return sources.count + (input ? 1 : 0) > 1; }
  bool reduces() const { return input && (sources.count > 0 || neighbours); }
};

struct Transfer {
  int peer;
  int slot;
};

/// Steps that wait for the previous round's transfers, then transfers that start together. The
/// transfers to or from one peer are consecutive, and so are their slots, so they can go as one
/// message: a bundle.
struct Round {
  std::vector<Step> steps;
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
};

/// Whether the first round's sends, if small, can go with the agreement.
enum class Carry : std::uint8_t {
  never,
  /// Each rank sends each peer at most one slot.
  per_peer,
  /// Each rank sends at most one slot, to any number of peers.
  alike,
};

/// What no rank's plan exceeds, so that all ranks derive the same chunk size.
struct Bounds {
  std::size_t raw_slots = 0;
  /// Those of any other kind.
  std::size_t other_slots = 0;
  /// The peers that a rank sends to in one round.
  std::size_t peers = 0;
  /// The slots of a bundle.
  std::size_t bundled = 1;
  /// Any of the other slots may be raw instead, if it has fewer elements than this.
  std::size_t raw_below = 0;
  /// The raw slots pass only between ranks of one host.
  bool raw_stays = false;

  friend bool operator==(const Bounds&, const Bounds&) = default;
};

/// The executor runs it once for each chunk, several at a time.
/// The last round has no transfers, and the sends of the first are ranges of the input.
struct Plan {
  std::vector<Slot> slots;
  std::vector<Round> rounds;
  Bounds most;
  /// The elements of the longest range of any rank, or in an all_to_all of this rank.
  std::size_t longest = 0;
  Carry carry = Carry::never;
};

/// Shards and chunks start on multiples of the largest block.
inline constexpr std::size_t granule = 256;

struct Ranks {
  int rank;
  int size;

  std::size_t peers() const { return static_cast<std::size_t>(size - 1); }
};

/// How a plan moves and combines one tensor.
enum class Route : std::uint8_t {
  /// Whole tensors go straight to where they are needed: one hop.
  direct,
  /// Each rank owns a shard, so that no link carries the tensor more than about twice: two hops.
  sharded,
};

/// Of the slots of an all_reduce, before and after the sum.
struct SlotKinds {
  SlotKind inputs = SlotKind::raw;
  SlotKind results = SlotKind::raw;
};

/// Rank `owner`'s shard of `count` elements.
Range shard_of(std::size_t count, int owner, int owners);

namespace plan {

/// Moves nothing: the output is the input.
Plan local(std::size_t count);

/// Direct, every rank sends its whole input to all and sums what it gets. Sharded, each rank sums
/// one shard of all inputs and sends that to all. A ring would quantize each value once a hop.
Plan all_reduce(Ranks ranks, std::size_t count, Route route, SlotKinds kinds);

/// As all_reduce, but only the root gets the result, which travels raw, and it has no shard.
Plan reduce(Ranks ranks, std::size_t count, int root, Route route, SlotKind kind);

/// Direct, the root sends everything to all. Sharded, it deals out shards, which the other ranks
/// pass among themselves.
Plan broadcast(Ranks ranks, std::size_t count, int root, Route route, SlotKind kind);

/// Down a binary tree, in log2(ranks) rounds.
Plan broadcast_tree(Ranks ranks, std::size_t count, int root, SlotKind kind);

/// Each rank sends every other its part, and sums those that it gets. `parts` has each rank's range
/// of the input.
Plan reduce_scatter(Ranks ranks, std::span<const Range> parts, SlotKind kind);

/// Each rank sends its input to all. `parts` has each rank's range of the output.
Plan all_gather(Ranks ranks, std::span<const Range> parts, SlotKind kind);

/// Each part goes straight to its rank. Those of `encoded_from` elements or more are encoded, but
/// with several hosts only what crosses between them is worth that.
Plan all_to_all(Ranks ranks, const Hosts& hosts, std::span<const Range> sent,
                std::span<const Range> received, std::optional<std::size_t> encoded_from,
                bool in_place);

/// As all_to_all, for codes that are dequantized where they arrive. Each part has a layout of its
/// own, so the origin of the one for rank r is r plus the number of ranks.
Plan all_to_all_of_codes(Ranks ranks, std::span<const Range> sent, std::span<const Range> received);

/// The root's input becomes the output of the other of two ranks.
Plan send(Ranks ranks, std::size_t count, int root, SlotKind kind);

}  // namespace plan

/// As the plans above, where `hosts.two_level()`. In a reduction, the kind of the inputs is that of
/// the hosts' sums, and what moves inside a host before that is raw.
namespace two_level {

Plan all_reduce(Ranks ranks, const Hosts& hosts, std::size_t count, SlotKinds kinds);
Plan reduce(Ranks ranks, const Hosts& hosts, std::size_t count, int root, Route route,
            SlotKind kind);
Plan reduce_scatter(Ranks ranks, const Hosts& hosts, std::span<const Range> parts, SlotKind kind);
Plan all_gather(Ranks ranks, const Hosts& hosts, std::span<const Range> parts, SlotKind kind);
Plan broadcast(Ranks ranks, const Hosts& hosts, std::size_t count, int root, SlotKind kind);

}  // namespace two_level
}  // namespace qccl::detail
