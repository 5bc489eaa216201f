#include "tensor/aliasing.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <queue>
#include <span>

#include "support/text.hpp"
#include "tensor/strided.hpp"

namespace qccl::detail {
namespace {

/// Whether `part` is the bytes of `whole` from `offset` on, in the same order.
bool is_slice(const Strided& whole, std::size_t offset, const Strided& part) {
  const std::size_t within = offset % whole.run;
  if (part.dims == 0 ? within + part.run > whole.run : within != 0 || part.run != whole.run) {
    return false;
  }
  auto index = static_cast<std::int64_t>(offset / whole.run);
  auto distance = static_cast<std::int64_t>(within);
  for (int d = 0; d < whole.dims; ++d) {
    const std::int64_t first = index % whole.shape[d];
    if (d < part.dims) {
      const bool fits = d + 1 == part.dims ? first + part.shape[d] <= whole.shape[d]
                                           : first == 0 && part.shape[d] == whole.shape[d];
      if (!fits || part.strides[d] != whole.strides[d]) return false;
    }
    distance += first * whole.strides[d];
    index /= whole.shape[d];
  }
  return index == 0 && part.dims <= whole.dims && whole.data + distance == part.data;
}

bool same_positions(const TensorView& a, std::size_t at_a, const TensorView& b, std::size_t at_b) {
  if (a.contiguous() && b.contiguous()) {
    return reinterpret_cast<std::uintptr_t>(a.data()) - at_a ==
           reinterpret_cast<std::uintptr_t>(b.data()) - at_b;
  }
  return (at_a <= at_b && is_slice(strided(a), at_b - at_a, strided(b))) ||
         (at_b <= at_a && is_slice(strided(b), at_a - at_b, strided(a)));
}

using Entry = Aliasing::Entry;

/// Compares each output with every other entry. Returns whether any pair is in place.
bool check_pairs(std::span<const Entry> entries) {
  bool in_place = false;
  for (const Entry& a : entries) {
    if (!a.output) continue;
    for (const Entry& b : entries) {
      if ((b.output && &b <= &a) || a.high <= b.low || b.high <= a.low) continue;
      if (!b.output && same_positions(*a.view, a.position, *b.view, b.position)) {
        in_place = true;
      } else if (overlap(*a.view, *b.view)) {
        reject(b.output ? "the output overlaps itself: two of its tensors share memory"
                        : "the output overlaps the input, but not as an in-place call does");
      }
    }
  }
  return in_place;
}

/// Up to this many entries, comparing every pair is quicker than sorting them.
constexpr std::size_t few = 16;

/// The range of addresses, or of their remainders, in which all of an entry's bytes lie.
struct Footprint {
  std::int64_t low, high;
  const Entry* entry;
};

/// Of the entry's offsets from `origin` modulo `period`, or of the offsets themselves if that is 0.
Footprint footprint(const Entry& entry, std::intptr_t origin, std::int64_t period) {
  if (period == 0) return {entry.low - origin, entry.high - origin, &entry};
  const Strided loops = strided(*entry.view);
  const std::int64_t low = (entry.low - origin) % period;
  std::int64_t high = low + static_cast<std::int64_t>(loops.run);
  for (int d = 0; d < loops.dims; ++d) {
    if (loops.strides[d] % period != 0) high += std::abs(loops.strides[d]) * (loops.shape[d] - 1);
  }
  return high <= period ? Footprint{low, high, &entry} : Footprint{0, period, &entry};
}

/// A radix sort, on as many digits as the addresses differ in.
template <class Item>
void sort_by_low(std::vector<Item>& items) {
  if (std::ranges::is_sorted(items, {}, &Item::low)) return;
  if (items.size() < 1024) {
    std::ranges::sort(items, {}, &Item::low);
    return;
  }
  const auto least = std::ranges::min(items, {}, &Item::low).low;
  std::uint64_t varying = 0;
  for (const Item& item : items) varying |= static_cast<std::uint64_t>(item.low - least);

  constexpr int digit_bits = 11;
  std::vector<Item> sorted(items.size());
  for (int shift = std::countr_zero(varying); shift < 64 && varying >> shift != 0;
       shift += digit_bits) {
    const auto digit = [&](const Item& item) {
      return static_cast<std::uint64_t>(item.low - least) >> shift & ((1U << digit_bits) - 1);
    };
    std::array<std::uint32_t, 1U << digit_bits> places{};
    for (const Item& item : items) ++places[digit(item)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), 0U);
    for (const Item& item : items) sorted[places[digit(item)]++] = item;
    items.swap(sorted);
  }
}

/// The periods with which the entries may interleave: the strides of a typical one, and the step
/// that the outer loops of all have in common.
std::vector<std::int64_t> periods_of(std::span<const Entry> entries) {
  std::int64_t common = 0;
  for (const Entry& entry : entries) {
    const Strided loops = strided(*entry.view);
    if (loops.dims > 0) common = std::gcd(common, loops.strides[loops.dims - 1]);
  }
  std::vector<std::int64_t> periods{common};
  const Strided typical = strided(*entries[entries.size() / 2].view);
  for (int d = 0; d < typical.dims; ++d) periods.push_back(std::abs(typical.strides[d]));
  return periods;
}

/// Divides a long list into short ones, such that any two entries which share a byte meet in one.
///
/// Entries whose ranges of addresses are apart share nothing, so sorting by address divides most
/// lists. The columns of a matrix all span the same range, but their addresses are apart modulo the
/// length of a row. Tiles need first one division and then the other.
class Search {
 public:
  /// As check_pairs.
  bool check(std::span<const Entry> entries) {
    divide(entries);
    while (!pending_.empty()) {
      const std::vector<Entry> part = std::move(pending_.back());
      pending_.pop_back();
      divide(part);
    }
    return in_place_;
  }

 private:
  void divide(std::span<const Entry> entries) {
    if (std::ranges::none_of(entries, &Entry::output) || divide_modulo(entries, 0)) return;
    for (const std::int64_t period : periods_of(entries)) {
      if (divide_modulo(entries, period)) return;
    }
    in_place_ |= check_pairs(entries);
  }

  /// Walks the footprints in order, and starts a new part wherever few reach across. Those few go
  /// into both parts, so one long view does not tie all the others together. Returns false if there
  /// is no such place.
  bool divide_modulo(std::span<const Entry> entries, std::int64_t period) {
    const std::intptr_t origin = std::ranges::min(entries, {}, &Entry::low).low;
    std::vector<Footprint> footprints;
    footprints.reserve(entries.size());
    for (const Entry& entry : entries) footprints.push_back(footprint(entry, origin, period));
    sort_by_low(footprints);

    std::vector<Footprint> part;
    std::priority_queue<std::int64_t, std::vector<std::int64_t>, std::greater<>> open_ends;
    for (const Footprint& next : footprints) {
      while (!open_ends.empty() && open_ends.top() <= next.low) open_ends.pop();
      if (part.size() > 4 * open_ends.size()) {
        take(part);
        std::erase_if(part, [&](const Footprint& each) { return each.high <= next.low; });
      }
      part.push_back(next);
      open_ends.push(next.high);
    }
    if (part.size() == entries.size()) return false;
    take(part);
    return true;
  }

  void take(std::span<const Footprint> part) {
    part_.clear();
    for (const Footprint& each : part) part_.push_back(*each.entry);
    if (part_.size() <= few) {
      in_place_ |= check_pairs(part_);
    } else {
      pending_.push_back(part_);
    }
  }

  std::vector<std::vector<Entry>> pending_;
  /// Kept for its memory.
  std::vector<Entry> part_;
  bool in_place_ = false;
};

}  // namespace

Extent extent_of(const TensorView& view) {
  auto low = reinterpret_cast<std::intptr_t>(view.data());
  auto high = low;
  if (view.contiguous()) {
    high += static_cast<std::intptr_t>(view.bytes());
  } else {
    const Strided loops = strided(view);
    high += static_cast<std::intptr_t>(loops.run);
    for (int d = 0; d < loops.dims; ++d) {
      (loops.strides[d] < 0 ? low : high) += loops.strides[d] * (loops.shape[d] - 1);
    }
  }
  return {low, high};
}

void Aliasing::add(const TensorView& view, std::size_t position, bool output) {
  if (view.count() == 0) return;
  const auto [low, high] = extent_of(view);
  entries_.push_back({low, high, &view, position, output});
}

bool Aliasing::check() {
  if (entries_.size() <= few) return check_pairs(entries_);
  // In most lists no two ranges of addresses meet, and sorting is all the work.
  sort_by_low(entries_);
  bool in_place = false;
  for (auto first = entries_.begin(), last = first; first != entries_.end(); first = last) {
    for (std::intptr_t high = first->high; last != entries_.end() && last->low < high; ++last) {
      high = std::max(high, last->high);
    }
    const std::span<const Entry> meeting(first, last);
    if (meeting.size() == 1) continue;
    in_place |= meeting.size() <= few ? check_pairs(meeting) : Search().check(meeting);
  }
  return in_place;
}

}  // namespace qccl::detail
