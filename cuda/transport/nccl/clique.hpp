#pragma once

#include <optional>

#include "cuda/transport/nccl/session.hpp"
#include "transport/stream_ordered.hpp"

namespace qccl::detail {

/// The id in an invitation, and back.
std::string to_invitation(const ncclUniqueId& id);
ncclUniqueId id_of(std::string_view invitation);

/// The ranks of a group, or a sender and its receiver.
///
/// A group votes by an all-reduce, on an NCCL communicator that has just its ranks. Its native
/// calls get another when it first makes one, with all the channels that NCCL likes. A pair has no
/// communicator of its own: it does everything by sends and receives, on its wire's.
class NcclClique final : public Clique {
 public:
  /// For a pair, `peer` is the other rank as the circuit numbers it.
  NcclClique(NcclSession& session, Circuit votes, Ranks ranks, std::optional<int> peer = {});

  bool connected() const override { return connected_; }
  std::unique_ptr<Flight> announce(const Announcement& announcement) override;
  std::unique_ptr<Flight> audit(Collective collective, std::uint64_t balance, Stream) override;
  std::unique_ptr<Flight> vote(Tally& tally) override;
  std::unique_ptr<Flight> gather(std::span<const std::byte, envelope_bytes> mine,
                                 std::span<std::byte> all) override;
  bool prepared() const override { return native_.has_value(); }
  void prepare(std::string_view invitation) override;
  std::unique_ptr<Flight> run(const NativeCall& call) override;

 private:
  class Awaited;
  using Ballot = BallotBox::Ballot;

  cudaStream_t wire() const { return session_.wires.stream(votes_.wire); }
  BallotBox& ballot_box() const { return session_.memory->ballot_box; }

  /// NCCL's part of a vote.
  Wires::Calls exchange_of(Ballot& ballot) const;
  /// Enqueues the merging of what has come in with the ballot's tally.
  void merge(Ballot& ballot) const;
  /// Starts calls whose results the host waits for, and then takes with `deliver`.
  std::unique_ptr<Flight> await(Ballot& ballot, const Wires::Calls& calls, bool merges,
                                std::function<void()> deliver);

  NcclSession& session_;
  Circuit votes_;
  std::optional<Circuit> native_;
  Ranks ranks_;
  std::optional<int> peer_;
  bool connected_ = false;
};

}  // namespace qccl::detail
