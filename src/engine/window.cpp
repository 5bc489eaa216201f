#include "engine/window.hpp"

#include <algorithm>
#include <utility>

#include "support/memory.hpp"

namespace qccl::detail {
namespace {

/// Transports slow down when they have very many batches under way.
constexpr std::size_t most_chunks = 1024;
/// Room for small calls to overlap, where the delay alone asks for less.
constexpr std::size_t least_shared_window = std::size_t{1} << 20;
/// A send needs no wide window once its receives are posted, and what it queues holds up all else
/// for that peer, the word of receives the other way included.
constexpr std::size_t widest_send = std::size_t{4} << 20;

/// The staging memory that keeps a link busy. A window that is too wide costs only some cache
/// misses, and a speed that was measured on a long link is too low, so this takes the link to be
/// fast. For each byte in flight, a chunk holds up to two more that have arrived or wait to leave.
std::size_t window_for(const Link& link) {
  constexpr double least_speed = 25e9, held_a_byte = 3, most_bytes = 1e12;
  if (!link.networked) return 0;
  const double bytes = held_a_byte * link.hop * std::max(link.speed, least_speed) / 8;
  return static_cast<std::size_t>(std::min(bytes, most_bytes));
}

/// Of chunks that are due together, the newest goes first, as its transfers have the longest way.
constexpr auto later = [](const auto& a, const auto& b) {
  return a->due != b->due ? a->due > b->due : a->end < b->end;
};

}  // namespace

Window::Window(std::span<Pipeline* const> pipelines) : pipelines_(pipelines) {
  const CallContext& context = pipelines[0]->context;
  const Link& link = context.team.link();
  Arena& staging = pipelines[0]->payload.workspace.staging;
  const bool stages = std::ranges::any_of(pipelines, &Pipeline::stages);
  // A transfer has one round, so its two ends post in the same order whatever their windows.
  const bool transfer =
      context.collective == Collective::send || context.collective == Collective::recv;

  ring_ = std::max(window_for(link), pipelines.size() > 1 ? least_shared_window : 0);
  // The batches of a GPU have copies on the host.
  const bool bounded = stages || !transfer || pipelines[0]->payload.workspace.device != Device::cpu;
  if (bounded) ring_ = std::min(ring_, staging.limit());
  const bool rendezvous = context.team.shared().traits().rendezvous;
  if (rendezvous && context.collective == Collective::send) ring_ = std::min(ring_, widest_send);
  ring_ = std::max(ring_ / cache_line * cache_line, cache_line);
  for (const Pipeline* pipeline : pipelines)
    ring_ = std::max(ring_, pipeline->shape.depth * pipeline->shape.chunk_bytes);

  std::size_t total = 0, most_waits = 0, longest = 0;
  for (const Pipeline* pipeline : pipelines) {
    total += pipeline->shape.chunks * length_of(*pipeline);
    most_waits = std::max(most_waits, pipeline->shape.waits);
    longest = std::max(longest, length_of(*pipeline));
  }
  if (stages) memory_ = staging.reserve(std::min(total, ring_));
  // If no memory is needed again, every chunk takes a stage before any waits for the next.
  span_ = total <= ring_ && link.is_long() ? (most_waits + 2) * ring_ : ring_;
  if (link.is_long() && !transfer && rendezvous) lead_ = (span_ - longest) / (most_waits + 1);
}

std::size_t Window::length_of(const Pipeline& pipeline) const {
  return std::max(pipeline.shape.chunk_bytes, round_up(ceil_div(ring_, most_chunks), cache_line));
}

/// A chunk that would straddle the end of the ring starts after it.
std::size_t Window::next_end() const {
  const std::size_t length = length_of(*pipelines_[next_]);
  return (front_ % ring_ + length > ring_ ? round_up(front_, ring_) : front_) + length;
}

Window::EntryPtr Window::admit() {
  Pipeline& pipeline = *pipelines_[next_];
  EntryPtr entry =
      spare_ ? std::move(spare_) : std::make_unique<Entry>(Entry{Pipeline::Row(pipeline.context)});
  entry->pipeline = next_;
  entry->end = front_ = next_end();
  entry->stage = 0;
  const std::size_t offset = (front_ - length_of(pipeline)) % ring_;
  pipeline.begin(entry->row, next_chunk_, memory_ != nullptr ? memory_ + offset : nullptr);
  if (++next_chunk_ == pipeline.shape.chunks) {
    next_chunk_ = 0;
    ++next_;
  }
  return entry;
}

Window::EntryPtr Window::take_next() {
  if (next_ < pipelines_.size() && (under_way_.empty() || under_way_.front()->due >= next_end()))
    return admit();
  std::ranges::pop_heap(under_way_, later);
  EntryPtr entry = std::move(under_way_.back());
  under_way_.pop_back();
  return entry;
}

/// All receives have the same lead, so they are posted in the order of their sends.
void Window::schedule(EntryPtr entry) {
  const Pipeline& pipeline = *pipelines_[entry->pipeline];
  const std::size_t distance = span_ - length_of(pipeline) - lead_;
  entry->due = entry->end + (entry->expected ? lead_ : 0) +
               entry->stage * distance / std::max<std::size_t>(pipeline.shape.waits, 1);
  under_way_.push_back(std::move(entry));
  std::ranges::push_heap(under_way_, later);
}

Task Window::advance(CallContext& waiter) {
  for (;;) {
    waiter.team.shared().check();  // A rank may have no transfers for a long stretch.
    EntryPtr entry = take_next();
    Pipeline& pipeline = *pipelines_[entry->pipeline];
    if (lead_ > 0 && !entry->expected) {
      pipeline.expect(entry->row, entry->stage);
      entry->expected = true;
    } else {
      const bool expected = std::exchange(entry->expected, false);
      co_await pipeline.run(entry->row, entry->stage++, expected, waiter);
    }
    if (entry->stage <= pipeline.shape.waits) {
      schedule(std::move(entry));
      continue;
    }
    spare_ = std::move(entry);
    if (spare_->row.index + 1 == pipeline.shape.chunks) {
      latest_ = spare_->pipeline;
      co_return;
    }
  }
}

}  // namespace qccl::detail
