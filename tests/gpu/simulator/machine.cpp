#include "simulator/machine.hpp"

#include <execinfo.h>

#include <algorithm>
#include <array>
#include <utility>

#include "support/text.hpp"

namespace qccl::simulator {

using detail::concat;

Machine& machine() {
  // Never destroyed, since detached threads may outlive main.
  static auto* const only = new Machine;
  return *only;
}

Operation kernel(const char* name, std::vector<Span> spans, std::function<void()> run) {
  return {name, std::move(spans), [run = std::move(run)] {
            return [run] {
              run();
              return true;
            };
          }};
}

Timeline& Gpu::open_timeline() {
  // One that is known to be over can go on as another, which keeps the clocks short.
  for (Timeline& line : timelines) {
    if (line.owned || seen[line.index] < line.issued) continue;
    line.owned = true;
    return line;
  }
  return timelines.emplace_back(Timeline{*this, timelines.size()});
}

Gpu& Machine::gpu(int index) {
  const auto [found, added] = gpus.try_emplace(index, Gpu{index});
  if (added) found->second.open_timeline();  // The default stream.
  return found->second;
}

void Machine::fault(const std::string& what) { faults.insert(what); }

std::pair<const std::byte* const, Allocation>* Machine::find(const void* address) {
  auto after = allocations.upper_bound(static_cast<const std::byte*>(address));
  if (after == allocations.begin()) return nullptr;
  --after;
  return address < after->first + after->second.bytes ? &*after : nullptr;
}

void Machine::access(Timeline& line, const Span& span, const char* name) {
  if (span.bytes == 0) return;
  const auto* begin = static_cast<const std::byte*>(span.data);
  const std::byte* end = begin + span.bytes;
  auto* found = find(begin);
  if (found == nullptr || end > found->first + found->second.bytes ||
      found->second.gpu != &line.gpu) {
    return fault(concat(name, " uses memory that GPU ", line.gpu.index, " cannot reach"));
  }
  const bool pinned = found->second.pinned;
  std::erase_if(found->second.accesses, [&](const Allocation::Access& old) {
    if (old.tick <= (pinned ? line.gpu.seen_in_background : line.gpu.seen)[old.line]) return true;
    const bool ordered = old.tick <= line.clock[old.line];
    if (!ordered && (span.writes || old.writes) && begin < old.end && old.begin < end &&
        !span.sparse) {
      fault(concat("on GPU ", line.gpu.index, ", nothing orders ", name, " after ", old.name));
    }
    return ordered && begin <= old.begin && old.end <= end && (span.writes || !old.writes) &&
           !span.sparse;
  });
  if (span.sparse) return;
  found->second.accesses.push_back({begin, end, span.writes, line.index, line.issued, name});
}

void Machine::issue(Timeline& line, const Operation& operation) {
  line.clock.join(line.gpu.seen);
  line.clock.raise(line.index, ++line.issued);
  for (const Span& span : operation.spans) access(line, span, operation.name);
  line.queue.push_back(operation.launch());
  changed.notify_all();
}

Point Machine::mark(Timeline& line) { return {&line, line.issued, line.clock}; }

void Machine::hold(Timeline& line, const Point& point) {
  line.clock.join(point.clock);
  if (point.reached()) return;
  line.clock.raise(line.index, ++line.issued);
  line.queue.emplace_back(
      [other = point.line, tick = point.tick] { return other->finished >= tick; });
}

/// Runs a few operations of some timeline.
bool Machine::run_some() {
  std::vector<Timeline*> busy;
  for (auto& [index, gpu] : gpus) {
    for (Timeline& line : gpu.timelines) {
      if (!line.queue.empty()) busy.push_back(&line);
    }
  }
  std::ranges::shuffle(busy, random);
  for (Timeline* line : busy) {
    const std::uint32_t before = line->finished;
    for (auto burst = 1U << random() % 6; burst > 0 && !line->queue.empty(); --burst) {
      if (!line->queue.front()()) break;
      line->queue.pop_front();
      ++line->finished;
    }
    if (line->finished != before) return true;
  }
  return false;
}

bool Machine::run_until(const std::function<bool()>& done, std::unique_lock<std::mutex>* lock) {
  bool ran = false;
  while (!done()) {
    // An operation that cannot finish may still have let another do so.
    if (run_some() || run_some()) {
      ran = true;
      continue;
    }
    if (std::exchange(ran, false)) changed.notify_all();
    if (lock == nullptr) return false;
    changed.wait(*lock);
  }
  if (ran) changed.notify_all();
  return true;
}

std::vector<Point> Machine::drain(Gpu& gpu, std::unique_lock<std::mutex>& lock) {
  std::vector<Point> ends;
  for (Timeline& line : gpu.timelines) ends.push_back({&line, line.issued});
  run_until([&] { return std::ranges::all_of(ends, &Point::reached); }, &lock);
  return ends;
}

[[gnu::noinline]] bool Machine::dropped() {
  std::array<void*, 8> stack{};
  backtrace(stack.data(), stack.size());
  // A sanitizer's interceptor may add a frame.
  const auto* own = std::ranges::find(stack, __builtin_return_address(0));
  const WaitSite site{own[1], own[2]};
  sites.insert(site);
  return site == dropped_site;
}

void reset(std::uint32_t seed, Interconnect interconnect) {
  Machine& m = machine();
  const std::lock_guard lock(m.mutex);
  m.random.seed(seed);
  m.interconnect = interconnect;
  m.faults.clear();
  m.sites.clear();
  m.dropped_site.reset();
}

std::string faults() {
  const std::lock_guard lock(machine().mutex);
  std::string text;
  for (const std::string& fault : machine().faults) text += "  simulator: " + fault + "\n";
  return text;
}

std::size_t stalls() { return Machine::stalls; }

std::size_t allocated() {
  const std::lock_guard lock(machine().mutex);
  return machine().current_gpu().allocated;
}

std::set<WaitSite> wait_sites() {
  const std::lock_guard lock(machine().mutex);
  return machine().sites;
}

void drop(const WaitSite& site) {
  const std::lock_guard lock(machine().mutex);
  machine().dropped_site = site;
}

}  // namespace qccl::simulator
