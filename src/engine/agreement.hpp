#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "engine/call_context.hpp"
#include "engine/task.hpp"
#include "protocol/descriptor.hpp"

namespace qccl::detail {

/// The ranks agree that a call cannot go ahead. Unlike any other error, it leaves them in step.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A plain struct as a note, and back.
template <class T>
std::string to_note(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class T>
T from_note(std::string_view note) {
  T value{};
  note.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

/// How a call starts: each rank sends every other an envelope with its descriptor, so all reach the
/// same verdict before any writes an output.
///
/// A descriptor states the call's collective, count, dtype and so on. A rank that finds a fault in
/// its own arguments rejects them, and says why in a note. The verdict is what all ranks conclude.
///
/// An envelope's capacity does not depend on the call, so whatever a peer thinks the call
/// is, its envelope fits. The room after the descriptor holds a note, or a small call's payload.
///
/// On a stream-ordered transport the ranks merge their descriptors into a Tally instead, and
/// exchange envelopes only if the call needs their notes.
class Agreement {
 public:
  Agreement(CallContext& context, Stream stream);

  /// Up to this size, a whole tensor may as well go to every peer. Only a follower's envelope has
  /// less room.
  static std::size_t small_bytes(const SharedTransport& shared, int ranks);
  /// What fits after the descriptor on a communicator of this size.
  static std::size_t capacity(const SharedTransport& shared, int ranks, const Config& config);
  /// The memory that a team of `ranks` ranks needs for envelopes of that capacity.
  static std::size_t footprint(int ranks, std::size_t capacity);

  Descriptor mine;

  /// Runs `check`. If it throws, this rank goes on to the agreement with that as its rejection.
  template <class Check>
  void attempt(Check check) {
    try {
      check();
    } catch (const std::exception& error) {
      mine.rejected = 1;
      note_ = error.what();
    }
  }

  /// What this rank will send to `peer` and expects from it: counts, or hashes of layouts.
  void pair(int peer, std::uint64_t offer, std::uint64_t expectation);

  /// In place of that, an offer that `peer` cannot check, and finds in this rank's statement. A
  /// stream-ordered transport has no way for it.
  void tell(int peer, std::uint64_t offer) {
    peers_[peer].offer = offer;
    mine.balance = 1;  // So that ranks which spread their descriptors meet directly too.
  }

  /// Sends every peer a note, of any length.
  void attach(std::string note) { note_ = std::move(note); }
  /// Whether a message of `bytes` in the plan's first round goes in an envelope.
  bool carries(const Plan& plan, std::size_t bytes) const;
  /// Where to put `bytes` of payload for `peer`, instead of a note.
  std::byte* enclose(int peer, std::size_t bytes, lossless::Content content);

  /// Whether `reach` will only enqueue the vote, as it does on a stream-ordered transport unless
  /// the host has to wait anyway. The transport then reports a verdict against the call later.
  bool deferred() const {
    const Clique* clique = context_.team.clique();
    return clique != nullptr && clique->connected() && !awaits_ && mine.rejected == 0;
  }
  /// Makes `reach` wait for the verdict.
  void await() { awaits_ = true; }
  /// Makes it fetch the notes too. Throws ArgumentError during the capture of a graph.
  void listen();
  /// Whether a captured call passes temporaries to the transport's own collective.
  bool temporaries = false;
  /// For a deferred agreement: a word in GPU memory that is 1 if this rank's parameters are bad.
  const std::uint32_t* faults = nullptr;

  /// Exchanges envelopes. Throws Refusal if a rank rejects its arguments or two differ on a field.
  Task reach();

  /// Whether every offer was the one expected. A tally has that in its verdict.
  bool balanced() const {
    return context_.team.clique() != nullptr || detail::balanced(statements_);
  }
  /// The first count that this rank is offered and does not expect, as a message.
  std::string unexpected_count() const {
    return detail::unexpected_count(statements_, ranks_.rank, expected_);
  }
  /// What each rank has said, once `reach` has exchanged envelopes.
  std::span<const Statement> statements() const { return statements_; }
  /// The largest of the descriptors' `longest`.
  std::size_t longest() const;
  std::string_view note(int rank) const { return statements_[rank].note; }
  std::byte* enclosed(int peer) const { return inbox(peer) + sizeof(Descriptor); }

  /// A further exchange, which replaces the notes and payloads.
  Task share(std::string note);
  /// A further exchange. Throws Refusal with the first complaint that is not empty.
  Task settle(std::string complaint);

 private:
  struct Peer {
    std::uint64_t offer = 0;
    std::size_t enclosed = 0;
    lossless::Content content;
    std::string note;
  };

  /// Whether a team's agreements pass envelopes from rank to rank, so that all peers get the same.
  static bool uses_bruck(const Team& team);
  void conclude();
  std::size_t seal(int peer, std::size_t page, std::byte* envelope);
  std::size_t frame_payload(int peer, std::size_t bytes);
  void unframe_payload(int peer);
  Task exchange(bool first);
  Task spread();
  Task vote();
  Tally own_tally() const;
  std::unique_ptr<Flight> trade(std::size_t page);
  std::byte* outbox(int peer) const;
  std::byte* inbox(int peer) const {
    return gathered_.empty() ? outbox(peer) + stride_ : gathered_[peer];
  }

  CallContext& context_;
  Stream stream_;
  Ranks ranks_;
  std::size_t stride_;
  std::byte* envelopes_;
  std::string note_;
  bool awaits_ = false, listens_ = false;
  std::vector<Peer> peers_;
  std::vector<std::uint64_t> expected_;
  std::vector<Statement> statements_;
  /// Where each rank's envelope is, if the last exchange was an all-gather.
  std::vector<std::byte*> gathered_;
};

}  // namespace qccl::detail
