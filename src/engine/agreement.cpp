#include "engine/agreement.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/bruck.hpp"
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

}  // namespace

std::size_t Agreement::small_bytes(const SharedTransport& shared, int ranks) {
  // There an envelope carries only a note.
  if (shared.stream_ordered() != nullptr) return envelope_bytes - sizeof(Descriptor);
  return share_of(std::size_t{96} << 10, ranks, exact_below_bytes);
}

std::size_t Agreement::capacity(const SharedTransport& shared, int ranks, const Config& config) {
  const std::size_t least = small_bytes(shared, ranks);
  // Copying into an envelope saves a hop, which does not pay where a hop only lends memory.
  if (shared.stream_ordered() != nullptr || shared.traits().lends || ranks > bruck_above) {
    return least;
  }
  const std::size_t most = std::min(shared.chunk_bytes(config), most_enclosed);
  return share_of(config.staging_bytes / 256, ranks, most, least);
}

std::size_t Agreement::footprint(int ranks, std::size_t capacity) {
  return 2 * static_cast<std::size_t>(ranks - 1) * (sizeof(Descriptor) + capacity);
}

Agreement::Agreement(CallContext& context, Stream stream)
    : context_(context),
      stream_(stream),
      ranks_(context.team.ranks()),
      stride_(sizeof(Descriptor) + context.envelopes.capacity),
      envelopes_(context.envelopes.memory != nullptr
                     ? context.envelopes.memory
                     : context.team.envelopes(footprint(ranks_.size, context.envelopes.capacity))),
      peers_(static_cast<std::size_t>(ranks_.size)) {
  mine.followers = static_cast<std::uint8_t>(context.followers);
}

bool Agreement::carries(const Plan& plan, std::size_t bytes) const {
  return plan.carry >= (uses_bruck(context_.team) ? Carry::alike : Carry::per_peer) &&
         bytes <= stride_ - sizeof(Descriptor);
}

std::size_t Agreement::longest() const {
  const Statement& most = *std::ranges::max_element(
      statements_, {}, [](const Statement& s) { return s.descriptor.longest; });
  if (most.descriptor.longest >> 56 != 0)
    throw TransportError(concat("rank ", most.name, " sent a malformed descriptor"));
  return most.descriptor.longest;
}

/// Draws the conclusions of the first exchange.
void Agreement::conclude() {
  std::uint8_t fewest = mine.followers;
  for (const Statement& statement : statements_)
    fewest = std::min(fewest, statement.descriptor.followers);
  context_.agreed_followers = fewest;
  refuse(judge(statements_, ranks_.rank));
  context_.lossless.framing = conclude_framing(statements_);
  context_.lossless.longest = longest();
}

bool Agreement::uses_bruck(const Team& team) {
  return team.ranks().size > bruck_above && team.shared().stream_ordered() == nullptr;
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

std::byte* Agreement::enclose(int peer, std::size_t bytes, lossless::Content content) {
  mine.order = 0;  // The payload is in row-major order.
  if (uses_bruck(context_.team)) {
    peers_[ranks_.rank].enclosed = bytes;
    return envelopes_ + sizeof(Descriptor);
  }
  peers_[peer].enclosed = bytes;
  peers_[peer].content = content;
  return outbox(peer) + sizeof(Descriptor);
}

/// Writes the descriptor and a page of the note, and returns the envelope's length.
std::size_t Agreement::seal(int peer, std::size_t page, std::byte* envelope) {
  const Range text = chunk_of(note_.size(), stride_ - sizeof mine, page);
  mine.note_bytes = static_cast<std::uint32_t>(note_.size());
  mine.offer = peers_[peer].offer;
  const std::size_t enclosed = std::exchange(peers_[peer].enclosed, 0);
  const std::size_t payload = enclosed > 0 && note_.empty() ? frame_payload(peer, enclosed) : 0;
  Descriptor sealed = mine;
  sealed.framed = payload > 0 && payload < enclosed ? 1 : 0;
  std::memcpy(envelope, &sealed, sizeof sealed);
  std::memcpy(envelope + sizeof mine, note_.data() + text.offset, text.count);
  return sizeof mine + std::max(text.count, payload);
}

/// Puts a frame in the place of the `bytes` that are enclosed for `peer`, if that is shorter.
/// Returns the payload's length.
std::size_t Agreement::frame_payload(int peer, std::size_t bytes) {
  Team& team = context_.team;
  const Link link = team.shares_memory(peer) ? Link{} : team.link();
  Arena& scratch = team.workspace(Device::cpu).scratch;
  const std::size_t bound = lossless::frame_bound(bytes);
  if (!team.framing().compresses(link, bytes, true) || bound > scratch.limit()) return bytes;
  std::byte* const payload = outbox(peer) + sizeof(Descriptor);
  std::byte* const frame = scratch.reserve(bound);
  const std::size_t size = lossless::compress({payload, bytes}, peers_[peer].content, frame);
  const auto prefix = static_cast<std::uint32_t>(bytes);
  if (sizeof prefix + size >= bytes) return bytes;
  std::memcpy(payload, &prefix, sizeof prefix);
  std::memcpy(payload + sizeof prefix, frame, size);
  context_.count_sent(bytes - sizeof prefix - size);
  context_.count_saved(static_cast<std::ptrdiff_t>(bytes - sizeof prefix - size));
  return sizeof prefix + size;
}

void Agreement::unframe_payload(int peer) {
  std::uint32_t bytes = 0;
  std::memcpy(&bytes, enclosed(peer), sizeof bytes);
  const int name = context_.team.name(peer);
  if (bytes < sizeof bytes || bytes > stride_ - sizeof(Descriptor)) {
    fail_transport("rank ", name, " sent a malformed envelope");
  }
  const std::span frame(context_.team.workspace(Device::cpu).scratch.reserve(bytes),
                        bytes - sizeof bytes);
  std::copy_n(enclosed(peer) + sizeof bytes, frame.size(), frame.begin());
  lossless::decompress_from(name, frame, {enclosed(peer), bytes});
}

/// Starts to fill each peer's inbox with its envelope.
std::unique_ptr<Flight> Agreement::trade(std::size_t page) {
  if (Clique* clique = context_.team.clique()) {
    std::array<std::byte, envelope_bytes> envelope{};
    seal(ranks_.rank, page, envelope.data());
    context_.count_sent(ranks_.peers() * envelope_bytes);
    // All ranks' envelopes fit where the peers' inboxes and outboxes would.
    gathered_.resize(peers_.size());
    for (std::size_t rank = 0; rank < peers_.size(); ++rank)
      gathered_[rank] = envelopes_ + rank * stride_;
    return clique->gather(envelope, {envelopes_, ranks_.size > 1 ? peers_.size() * stride_ : 0});
  }
  gathered_.clear();
  for (int peer = 0; peer < ranks_.size; ++peer) {
    if (peer == ranks_.rank) continue;
    context_.receive(peer, inbox(peer), stride_);
    context_.send(peer, outbox(peer), seal(peer, page, outbox(peer)));
  }
  return context_.post({.stream = stream_});
}

/// Notes that outgrow an envelope continue in more. By then every rank knows how many.
Task Agreement::exchange(bool first) {
  const std::size_t room = stride_ - sizeof(Descriptor);
  statements_.resize(peers_.size());
  Flights flights(context_);
  for (std::size_t page = 0, pages = 1; page < pages; ++page) {
    if (Flight* flight = flights.add(trade(page))) co_await context_.land(*flight);
    flights.clear();
    for (int rank = 0; rank < ranks_.size; ++rank) {
      Statement& statement = statements_[rank];
      if (rank == ranks_.rank) {
        statement = {context_.team.name(rank), mine, note_};
        statement.descriptor.offer = peers_[rank].offer;
      } else {
        statement = open(context_.team.name(rank), inbox(rank), room, page);
        if (statement.descriptor.framed != 0) unframe_payload(rank);
        if (page == 0) peers_[rank].note.clear();
        statement.note = peers_[rank].note += statement.note;
      }
      if (statement.descriptor.note_bytes > max_note_bytes) {
        throw TransportError(concat("rank ", statement.name, " sent a malformed descriptor"));
      }
      pages = std::max(pages, ceil_div(statement.descriptor.note_bytes, room));
    }
  }
  if (first) conclude();
}

/// Bruck's all-gather has no room for notes and offers, so if either matters the ranks also meet
/// directly.
Task Agreement::spread() {
  mine.note_bytes = static_cast<std::uint32_t>(note_.size());
  mine.offer = peers_[ranks_.rank].enclosed;
  std::memcpy(envelopes_, &mine, sizeof mine);
  gathered_.resize(peers_.size());
  co_await bruck_all_gather(context_, envelopes_, stride_, gathered_);

  bool notes = false;
  statements_.reserve(peers_.size());
  for (int rank = 0; rank < ranks_.size; ++rank) {
    notes |= statements_.emplace_back(open(context_.team.name(rank), gathered_[rank], 0))
                 .descriptor.note_bytes != 0;
  }
  if (notes || !balanced()) {
    co_await exchange(true);
  } else {
    conclude();
  }
}

Tally Agreement::own_tally() const {
  // Every rank knows all the parts: as what it sends, or as what it expects.
  std::vector<std::uint64_t> parts = expected_;
  if (mine.collective == Collective::reduce_scatter) {
    parts.resize(peers_.size());
    std::ranges::transform(peers_, parts.begin(), &Peer::offer);
  }
  if (mine.collective == Collective::all_to_all) parts.clear();
  auto capture = temporaries ? Tally::Capture::temporaries : Tally::Capture::callers_memory;
  if (!context_.capturing()) capture = Tally::Capture::none;
  return Tally::of({context_.team.name(ranks_.rank), mine, note_},
                   {.communicator = context_.team.identity(),
                    .parts = hash_bytes(std::as_bytes(std::span(parts))),
                    .learns = listens_,
                    .capture = capture});
}

Task Agreement::vote() {
  Clique& clique = *context_.team.clique();
  const Statement own{context_.team.name(ranks_.rank), mine, note_};
  if (ranks_.size > 1) context_.count_sent(sizeof(Tally));
  if (deferred()) {
    context_.run_beside(clique.announce({context_.collective, own_tally(), stream_, faults}));
  } else if (context_.capturing()) {
    // Peers that are capturing too cannot be told.
    refuse(with_rejection({}, own.name, mine.rejected != 0 ? note_ : first_call_in_a_graph));
  } else {
    Tally tally = own_tally();
    Flights flights(context_);
    flights.add(clique.vote(tally));
    co_await flights.finish();
    refuse(tally.verdict(mine.rejected != 0 ? std::optional(own) : std::nullopt));
  }
  // Each rank of an all_to_all knows only its own counts, and no maximum can check those.
  if (mine.collective == Collective::all_to_all && ranks_.size > 1) {
    context_.run_beside(clique.audit(context_.collective, mine.balance, stream_));
  }
  if (listens_) co_await exchange(false);
}

void Agreement::listen() {
  if (context_.capturing()) {
    reject("this call learns sizes from its peers, so it cannot be captured in a CUDA graph");
  }
  awaits_ = listens_ = true;
}

Task Agreement::reach() {
  if (context_.team.clique() != nullptr) return vote();
  context_.lossless.kind = FramingPolicy::kind_of(mine);
  mine.lossless = context_.team.framing().stance(context_.lossless.kind) & 3U;
  return uses_bruck(context_.team) ? spread() : exchange(true);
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
