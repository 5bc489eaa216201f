#include "engine/agreement.hpp"

#include <algorithm>
#include <cstring>

#include "support/memory.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

// Above the table of the longest list of the deepest tensors.
constexpr std::size_t max_note_bytes = std::size_t{256} << 20;

}  // namespace

std::size_t Agreement::capacity(int ranks) {
  const std::size_t share =
      (std::size_t{96} << 10) / static_cast<std::size_t>(std::max(ranks - 1, 1));
  return std::clamp(share / cache_line * cache_line, cache_line, exact_below_bytes);
}

std::size_t Agreement::footprint(int ranks, std::size_t capacity) {
  return 2 * static_cast<std::size_t>(ranks - 1) * (sizeof(Descriptor) + capacity);
}

Agreement::Agreement(Lane& lane)
    : lane_(lane),
      ranks_(lane.ranks()),
      stride_(sizeof(Descriptor) + lane.limits().inline_bytes),
      envelopes_(lane.envelopes(footprint(ranks_.size, lane.limits().inline_bytes))),
      peers_(static_cast<std::size_t>(ranks_.size)) {
  mine.chunk_bytes = lane.limits().config.chunk_bytes;
  mine.staging_bytes = lane.limits().config.staging_bytes;
}

std::byte* Agreement::outbox(int peer) const {
  return envelopes_ + 2 * stride_ * static_cast<std::size_t>(peer < ranks_.rank ? peer : peer - 1);
}

void Agreement::pair(int peer, std::uint64_t offer, std::uint64_t expectation) {
  peers_[peer].offer = offer;
  mine.balance += hash_offer(ranks_.rank, peer, offer) - hash_offer(peer, ranks_.rank, expectation);
}

std::byte* Agreement::enclose(int peer, std::size_t bytes) {
  peers_[peer].enclosed = bytes;
  return outbox(peer) + sizeof(Descriptor);
}

Descriptor Agreement::descriptor(int rank) const {
  Descriptor descriptor = mine;
  if (rank == ranks_.rank) {
    descriptor.offer = peers_[rank].offer;
  } else {
    std::memcpy(&descriptor, inbox(rank), sizeof descriptor);
  }
  return descriptor;
}

std::string_view Agreement::note(int rank) const {
  return rank == ranks_.rank ? note_ : peers_[rank].note;
}

/// Notes that outgrow an envelope continue in more. By then every rank knows how many.
Task Agreement::exchange() {
  const std::size_t room = stride_ - sizeof(Descriptor);
  mine.note_bytes = note_.size();
  Flights flights(lane_, 1);
  for (std::size_t page = 0, pages = 1; page < pages; ++page) {
    const Range text = chunk_of(note_.size(), room, page);
    for (int peer = 0; peer < ranks_.size; ++peer) {
      if (peer == ranks_.rank) continue;
      mine.offer = peers_[peer].offer;
      std::memcpy(outbox(peer), &mine, sizeof mine);
      std::memcpy(outbox(peer) + sizeof mine, note_.data() + text.offset, text.count);
      const std::size_t enclosed = std::exchange(peers_[peer].enclosed, 0);
      lane_.receive(peer, inbox(peer), stride_);
      lane_.send(peer, outbox(peer), sizeof mine + std::max(text.count, enclosed));
    }
    flights[0] = lane_.post();
    co_await lane_.land(flights[0]);

    for (int rank = 0; rank < ranks_.size; ++rank) {
      const std::uint64_t length = descriptor(rank).note_bytes;
      if (length > max_note_bytes) {
        throw TransportError(concat("rank ", lane_.name(rank), " sent a malformed descriptor"));
      }
      pages = std::max(pages, ceil_div(length, room));
      if (rank == ranks_.rank) continue;
      std::string& note = peers_[rank].note;
      if (page == 0) note.clear();
      note.append(reinterpret_cast<const char*>(enclosed(rank)),
                  chunk_of(length, room, page).count);
    }
  }
}

void Agreement::judge() const {
  const Descriptor first = descriptor(0);
  std::string verdict;
  int rejecter = mine.rejected != 0 ? ranks_.rank : -1;
  for (int rank = 0; rank < ranks_.size; ++rank) {
    const Descriptor other = descriptor(rank);
    if (rejecter < 0 && other.rejected != 0) rejecter = rank;
    if (rank > 0 && verdict.empty())
      verdict = compare(lane_.name(0), first, lane_.name(rank), other);
  }
  if (rejecter >= 0) {
    verdict +=
        concat(verdict.empty() ? "" : "; ", "on rank ", lane_.name(rejecter), ", ", note(rejecter));
  }
  if (!verdict.empty()) throw Refusal(verdict);
}

Task Agreement::reach() {
  co_await exchange();
  judge();
}

bool Agreement::balanced() const {
  std::uint64_t sum = 0;
  for (int rank = 0; rank < ranks_.size; ++rank) sum += descriptor(rank).balance;
  return sum == 0;
}

Task Agreement::share(std::string note) {
  attach(std::move(note));
  return exchange();
}

Task Agreement::settle(std::string complaint) {
  co_await share(std::move(complaint));
  for (int rank = 0; rank < ranks_.size; ++rank) {
    if (!note(rank).empty()) throw Refusal(std::string(note(rank)));
  }
}

}  // namespace qccl::detail
