#include "engine/agreement.hpp"

#include <algorithm>
#include <cstring>

#include "engine/gossip.hpp"
#include "support/memory.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

// Above the table of the longest list of the deepest tensors.
constexpr std::size_t max_note_bytes = std::size_t{256} << 20;

constexpr std::size_t most_enclosed = std::size_t{256} << 10;

/// A peer's share of `bytes`, in whole cache lines.
std::size_t share_of(std::size_t bytes, int ranks, std::size_t most,
                     std::size_t least = cache_line) {
  const std::size_t share = bytes / static_cast<std::size_t>(std::max(ranks - 1, 1));
  return std::max(std::min(share, most) / cache_line * cache_line, least);
}

void refuse(std::string_view verdict) {
  if (!verdict.empty()) throw Refusal(std::string(verdict));
}

/// An envelope's descriptor, and the part of the note that it holds.
Statement open(int name, const std::byte* envelope, std::size_t room, std::size_t page = 0) {
  Statement statement{.name = name};
  std::memcpy(&statement.descriptor, envelope, sizeof(Descriptor));
  statement.note = {reinterpret_cast<const char*>(envelope + sizeof(Descriptor)),
                    chunk_of(statement.descriptor.note_bytes, room, page).count};
  return statement;
}

/// The verdict where there can be no second exchange to find out who disagrees with whom.
std::string judge_at_once(std::span<const Statement> statements, int reader,
                          std::span<const std::uint64_t> expected) {
  std::string verdict = judge(statements, reader);
  if (!verdict.empty() || balanced(statements)) return verdict;
  if (statements[reader].descriptor.form != Form::plain) {
    return "ranks disagree on the dtype, count, shape or scheme of a quantized tensor";
  }
  verdict = unexpected_count(statements, reader, expected);
  return verdict.empty()
             ? "ranks disagree on count: another rank expects more or less than it is sent"
             : verdict;
}

}  // namespace

std::size_t Agreement::small_bytes(const Fabric& fabric, int ranks) {
  // There every envelope travels full, and carries no payload.
  if (fabric.stream_ordered() != nullptr) return envelope_bytes - sizeof(Descriptor);
  return share_of(std::size_t{96} << 10, ranks, exact_below_bytes);
}

std::size_t Agreement::capacity(const Fabric& fabric, int ranks, const Config& config) {
  const std::size_t least = small_bytes(fabric, ranks);
  // Copying into an envelope saves a hop, which does not pay where a hop only lends memory.
  if (fabric.stream_ordered() != nullptr || fabric.traits().lends || ranks > gossip_above) {
    return least;
  }
  const std::size_t most = std::min(fabric.chunk_bytes(config), most_enclosed);
  return share_of(config.staging_bytes / 256, ranks, most, least);
}

std::size_t Agreement::footprint(int ranks, std::size_t capacity) {
  return 2 * static_cast<std::size_t>(ranks - 1) * (sizeof(Descriptor) + capacity);
}

Agreement::Agreement(Lane& lane, Stream stream)
    : lane_(lane),
      stream_(stream),
      ranks_(lane.ranks()),
      stride_(sizeof(Descriptor) + lane.limits().inline_bytes),
      envelopes_(lane.envelopes(footprint(ranks_.size, lane.limits().inline_bytes))),
      peers_(static_cast<std::size_t>(ranks_.size)) {}

bool Agreement::gossips(const Lane& lane) {
  return lane.ranks().size > gossip_above && lane.fabric().stream_ordered() == nullptr;
}

std::byte* Agreement::outbox(int peer) const {
  return envelopes_ + 2 * stride_ * static_cast<std::size_t>(peer < ranks_.rank ? peer : peer - 1);
}

void Agreement::pair(int peer, std::uint64_t offer, std::uint64_t expectation) {
  expected_.resize(peers_.size());
  expected_[peer] = expectation;
  peers_[peer].offer = offer;
  mine.balance += hash_offer(ranks_.rank, peer, offer) - hash_offer(peer, ranks_.rank, expectation);
}

std::byte* Agreement::enclose(int peer, std::size_t bytes) {
  if (gossips(lane_)) {
    peers_[ranks_.rank].enclosed = bytes;
    return envelopes_ + sizeof(Descriptor);
  }
  peers_[peer].enclosed = bytes;
  return outbox(peer) + sizeof(Descriptor);
}

/// Writes the descriptor and a page of the note, and returns the envelope's length.
std::size_t Agreement::seal(int peer, std::size_t page, std::byte* envelope) {
  const Range text = chunk_of(note_.size(), stride_ - sizeof mine, page);
  mine.note_bytes = static_cast<std::uint32_t>(note_.size());
  mine.offer = peers_[peer].offer;
  std::memcpy(envelope, &mine, sizeof mine);
  std::memcpy(envelope + sizeof mine, note_.data() + text.offset, text.count);
  const std::size_t length =
      sizeof mine + std::max(text.count, std::exchange(peers_[peer].enclosed, 0));
  if (lane_.fabric().stream_ordered() == nullptr) return length;
  std::memset(envelope + length, 0, stride_ - length);
  return stride_;
}

/// Notes that outgrow an envelope continue in more. By then every rank knows how many.
Task Agreement::exchange(bool first) {
  const std::size_t room = stride_ - sizeof(Descriptor);
  statements_.resize(peers_.size());
  Flights flights(lane_);
  for (std::size_t page = 0, pages = 1; page < pages; ++page) {
    for (int peer = 0; peer < ranks_.size; ++peer) {
      if (peer == ranks_.rank) continue;
      lane_.receive(peer, inbox(peer), stride_);
      lane_.send(peer, outbox(peer), seal(peer, page, outbox(peer)));
    }
    flights.add(lane_.post({.stream = stream_}));
    co_await flights.finish();

    for (int rank = 0; rank < ranks_.size; ++rank) {
      Statement& statement = statements_[rank];
      if (rank == ranks_.rank) {
        statement = {lane_.name(rank), mine, note_};
        statement.descriptor.offer = peers_[rank].offer;
      } else {
        statement = open(lane_.name(rank), inbox(rank), room, page);
        if (page == 0) peers_[rank].note.clear();
        statement.note = peers_[rank].note += statement.note;
      }
      if (statement.descriptor.note_bytes > max_note_bytes) {
        throw TransportError(concat("rank ", statement.name, " sent a malformed descriptor"));
      }
      pages = std::max(pages, ceil_div(statement.descriptor.note_bytes, room));
    }
    // Peers that have deferred their agreement send no more pages.
    if (first && page == 0 && lane_.fabric().stream_ordered() != nullptr) {
      refuse(judge_at_once(statements_, ranks_.rank, expected_));
    }
  }
  if (first) refuse(judge(statements_, ranks_.rank));
}

/// Gossip has no room for notes and offers, so if either matters the ranks also meet directly.
Task Agreement::spread() {
  mine.note_bytes = static_cast<std::uint32_t>(note_.size());
  mine.offer = peers_[ranks_.rank].enclosed;
  std::memcpy(envelopes_, &mine, sizeof mine);
  gossiped_.resize(peers_.size());
  co_await gossip(lane_, envelopes_, stride_, gossiped_);

  bool notes = false;
  statements_.reserve(peers_.size());
  for (int rank = 0; rank < ranks_.size; ++rank) {
    notes |= statements_.emplace_back(open(lane_.name(rank), gossiped_[rank], 0))
                 .descriptor.note_bytes != 0;
  }
  if (notes || !balanced()) {
    co_await exchange(true);
  } else {
    refuse(judge(statements_, ranks_.rank));
  }
}

void Agreement::announce() {
  std::vector<std::byte> envelopes(peers_.size() * stride_);
  std::vector<Message> messages;
  std::vector<int> names;
  for (const Member& member : lane_.members()) {
    std::byte* envelope = envelopes.data() + messages.size() * stride_;
    messages.push_back({member.address, member.channel, envelope,
                        seal(static_cast<int>(messages.size()), 0, envelope)});
    names.push_back(member.name);
  }
  lane_.bytes_sent += envelopes.size() - stride_;

  auto judge = [names, reader = ranks_.rank, expected = expected_,
                stride = stride_](std::span<const std::byte> received) {
    std::vector<Statement> statements;
    statements.reserve(names.size());
    for (const int name : names) {
      statements.push_back(
          open(name, &received[statements.size() * stride], stride - sizeof(Descriptor)));
    }
    const std::string verdict = judge_at_once(statements, reader, expected);
    return verdict.empty()
               ? verdict
               : concat(to_string(statements[reader].descriptor.collective), ": ", verdict);
  };
  lane_.announced =
      lane_.fabric().stream_ordered()->announce({messages, faults, stream_, std::move(judge)});
}

void Agreement::listen() {
  if (lane_.capturing) {
    reject("this call learns sizes from its peers, so it cannot be captured in a CUDA graph");
  }
  listens_ = true;
}

Task Agreement::reach() {
  if (deferred()) {
    announce();
  } else if (gossips(lane_)) {
    co_await spread();
  } else if (lane_.capturing) {
    // Only a rejection leads here, and peers that are capturing too cannot be told of it.
    refuse(concat("on rank ", lane_.name(ranks_.rank), ", ", note_));
  } else {
    co_await exchange(true);
  }
}

Task Agreement::share(std::string note) {
  attach(std::move(note));
  return exchange(false);
}

Task Agreement::settle(std::string complaint) {
  co_await share(std::move(complaint));
  for (const Statement& statement : statements_) refuse(statement.note);
}

}  // namespace qccl::detail
