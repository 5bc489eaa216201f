#include "engine/followers.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "engine/agreement.hpp"
#include "quantized/layout.hpp"
#include "support/memory.hpp"
#include "tensor/aliasing.hpp"

namespace qccl::detail {
namespace {

/// Room for most notes, which would otherwise take several exchanges.
constexpr std::size_t least_capacity = 1024;

/// A set of addresses.
class Extents {
 public:
  bool meets(Extent extent) const {
    const auto next = lows_.upper_bound(extent.low);
    return next != lows_.end() && next->second < extent.high;
  }

  void add(Extent extent) {
    auto next = lows_.upper_bound(extent.low);
    for (; next != lows_.end() && next->second < extent.high; next = lows_.erase(next))
      extent = {std::min(extent.low, next->second), std::max(extent.high, next->first)};
    lows_.emplace_hint(next, extent.high, extent.low);
  }

 private:
  /// The start of each stretch, by its end.
  std::map<std::intptr_t, std::intptr_t> lows_;
};

/// Calls `visit(extent, writes)` for all the memory that a call uses.
template <class Visit>
void each_extent(const Call& call, Visit visit) {
  const auto dense = [&](const TensorView& view, bool writes) {
    if (view.count() > 0) visit(extent_of(view), writes);
  };
  for (const bool writes : {false, true}) {
    for (const TensorView& view : writes ? call.outputs : call.inputs) dense(view, writes);
    for (const QuantizedView& view : writes ? call.quantized_outputs : call.quantized_inputs) {
      for (const TensorView* part : members_of(view)) dense(*part, writes);
    }
  }
  dense(call.borrowed_residual, true);
  for (const void* state :
       std::array<const void*, 2>{call.options.feedback, call.options.equalizer}) {
    const auto address = reinterpret_cast<std::intptr_t>(state);
    if (state != nullptr) visit(Extent{address, address + 1}, true);
  }
}

bool can_overlap(const Team& team, const Call& call) {
  return call.collective <= Collective::barrier && call.form <= Form::quantized &&
         !call.measures(team) && (team.shared().gpu() == nullptr || !call.on_gpu());
}

}  // namespace

std::size_t count_followers(Team& team, std::span<Job* const> jobs) {
  if (jobs.size() == 1 || !can_overlap(team, jobs[0]->call())) return 0;
  const std::size_t room =
      team.followers_envelopes().limit() / Agreement::footprint(team.ranks().size, least_capacity);
  const std::size_t most = std::min({jobs.size() - 1, room, most_followers});

  Extents used, written;
  for (std::size_t count = 0; count < most; ++count) {
    const Call& next = jobs[count + 1]->call();
    // A rank that has passed a barrier knows that all have finished the calls before it.
    if (!can_overlap(team, next) || next.collective == Collective::barrier) return count;
    each_extent(jobs[count]->call(), [&](Extent extent, bool writes) {
      used.add(extent);
      if (writes) written.add(extent);
    });
    bool depends = false;
    each_extent(next, [&](Extent extent, bool writes) {
      depends |= (writes ? used : written).meets(extent);
    });
    if (depends) return count;
  }
  return most;
}

void share_envelopes(CallContext& follower, std::size_t number, std::size_t followers) {
  Arena& arena = follower.team.followers_envelopes();
  const int ranks = follower.team.ranks().size;
  const std::size_t each = arena.limit() / followers / (2 * follower.team.ranks().peers());
  const std::size_t capacity =
      std::min(follower.envelopes.capacity, (each - sizeof(Descriptor)) / cache_line * cache_line);
  std::byte* const memory = arena.reserve(arena.limit());
  follower.envelopes = {memory + number * Agreement::footprint(ranks, capacity), capacity};
}

}  // namespace qccl::detail
