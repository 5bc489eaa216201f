#include "cuda/transport/nccl/clique.hpp"

#include <algorithm>

#include "cuda/transport/nccl/types.hpp"
#include "support/poll.hpp"
#include "transport/common.hpp"

namespace qccl::detail {
namespace {

void trade(const void* mine, void* theirs, std::size_t bytes, int peer, ncclComm_t comm,
           cudaStream_t stream) {
  check_nccl(ncclRecv(theirs, bytes, ncclUint8, peer, comm, stream), "agreeing on a call");
  check_nccl(ncclSend(mine, bytes, ncclUint8, peer, comm, stream), "agreeing on a call");
}

ncclResult_t reduce_scatter(const NativeCall& call, ncclComm_t comm, cudaStream_t stream) {
  const ncclDataType_t type = nccl_type(call.dtype).value();
  const std::size_t each = call.parts[0].count;
  if (std::ranges::all_of(call.parts, [&](Range part) { return part.count == each; })) {
    return ncclReduceScatter(call.from, call.to, each, type, nccl_op(call.op), comm, stream);
  }
  for (int root = 0; root < std::ssize(call.parts); ++root) {
    const auto [offset, count] = call.parts[root];
    if (count == 0) continue;
    check_nccl(ncclReduce(call.from + bytes_of(call.dtype, offset), call.to, count, type,
                          nccl_op(call.op), root, comm, stream),
               "reducing");
  }
  return ncclSuccess;
}

ncclResult_t issue(const NativeCall& call, int peer, ncclComm_t comm, cudaStream_t stream) {
  const auto& [collective, dtype, op, root, count, parts, from, to, callers] = call;
  const std::size_t bytes = bytes_of(dtype, count);
  switch (collective) {
    case Collective::all_reduce:
      return ncclAllReduce(from, to, count, nccl_type(dtype).value(), nccl_op(op), comm, stream);
    case Collective::reduce:
      return ncclReduce(from, to, count, nccl_type(dtype).value(), nccl_op(op), root, comm, stream);
    case Collective::reduce_scatter:
      return reduce_scatter(call, comm, stream);
    case Collective::all_gather:
      return ncclAllGather(from, to, bytes, ncclUint8, comm, stream);
    case Collective::broadcast:
      // A root that keeps nothing names its input twice.
      return ncclBroadcast(from, to != nullptr ? to : const_cast<std::byte*>(from), bytes,
                           ncclUint8, root, comm, stream);
    case Collective::send:
      return ncclSend(from, bytes, ncclUint8, peer, comm, stream);
    case Collective::recv:
      return ncclRecv(to, bytes, ncclUint8, peer, comm, stream);
    default:
      return ncclInvalidUsage;
  }
}

}  // namespace

std::string to_invitation(const ncclUniqueId& id) { return {id.internal, sizeof id.internal}; }

ncclUniqueId id_of(std::string_view invitation) {
  ncclUniqueId id{};
  invitation.copy(id.internal, sizeof id.internal);
  return id;
}

/// NCCL launches a group only once its peers have connected, so even that is left to the waits.
class NcclClique::Awaited final : public Flight {
 public:
  Awaited(NcclClique& clique, Ballot& ballot, bool merges, std::function<void()> deliver)
      : clique_(clique), ballot_(ballot), merges_(merges), deliver_(std::move(deliver)) {}
  ~Awaited() override {
    if (ballot_.arrived) clique_.ballot_box().release(ballot_);
  }

  bool wait(const Wait& how) override {
    const IgnoreCaptures relaxed;
    if (!poll_until(how.deadline, [&] { return launch() && has_arrived(); })) return false;
    if (ballot_.papers->tally.unanimous()) {
      clique_.session_.watchdog->check_aborts();
      clique_.session_.failure.check();
    }
    deliver_();
    return true;
  }

  /// A group ends as a whole, so only a lone peer can be named.
  std::vector<int> pending() const override {
    return clique_.peer_ ? std::vector{*clique_.peer_} : std::vector<int>();
  }

  /// Returns whether the group has been launched.
  bool launch() {
    NcclSession& session = clique_.session_;
    launched_ = launched_ || session.attempt([&] {
      if (!session.wires.launched(clique_.votes_)) return false;
      if (merges_) clique_.merge(ballot_);
      clique_.ballot_box().expect(ballot_, clique_.votes_.wire, clique_.wire());
      return clique_.connected_ = true;
    });
    return launched_;
  }

 private:
  bool has_arrived() const {
    // A verdict on an earlier call explains whatever came of this one.
    clique_.ballot_box().collect();
    if (!ballot_.arrived) clique_.session_.failure.check();
    // The watchdog may have been the one to see it, and this thread is about to rely on it.
    return ballot_.arrived && has_happened(ballot_.counted.get());
  }

  NcclClique& clique_;
  Ballot& ballot_;
  bool merges_;
  bool launched_ = false;
  std::function<void()> deliver_;
};

NcclClique::NcclClique(NcclSession& session, Circuit votes, Ranks ranks, std::optional<int> peer)
    : session_(session), votes_(votes), ranks_(ranks), peer_(peer) {
  if (peer) native_ = votes;
}

Wires::Calls NcclClique::exchange_of(Ballot& ballot) const {
  return [papers = ballot.papers, peer = peer_](ncclComm_t comm, cudaStream_t stream) {
    Tally* const tally = &papers->tally;
    if (peer) return trade(tally, &papers->incoming, sizeof(Tally), *peer, comm, stream);
    check_nccl(ncclAllReduce(tally, tally, tally_words, ncclUint64, ncclMax, comm, stream),
               "agreeing on a call");
  };
}

void NcclClique::merge(Ballot& ballot) const {
  auto* const tally = reinterpret_cast<std::byte*>(&ballot.papers->tally);
  const std::array<const std::byte*, 2> both{tally, tally + offsetof(BallotBox::Papers, incoming)};
  session_.gpu.codec()->reduce(DType::uint64, Op::max, both, tally, tally_words, {wire()});
}

std::unique_ptr<Flight> NcclClique::announce(const Announcement& announcement) {
  return session_.fork(votes_.wire, announcement.stream, [&] {
    Ballot& ballot =
        ballot_box().take(announcement.vote, announcement.collective, Capture(wire()).active);
    if (announcement.faults != nullptr) {
      // Copied straight into the tally, a good replay would wipe out a bad one.
      std::uint64_t& fault = ballot.papers->incoming.fault = announcement.vote.fault;
      session_.gpu.codec()->copy(reinterpret_cast<const std::byte*>(announcement.faults),
                                 reinterpret_cast<std::byte*>(&fault) + sizeof(std::uint32_t),
                                 sizeof(std::uint32_t), {wire()});
      merge(ballot);
    }
    session_.wires.run(votes_, exchange_of(ballot));
    if (peer_) merge(ballot);
    ballot_box().expect(ballot, votes_.wire, wire());
  });
}

std::unique_ptr<Flight> NcclClique::audit(Collective collective, std::uint64_t balance,
                                          Stream stream) {
  return session_.fork(votes_.wire, stream, [&] {
    Ballot& ballot = ballot_box().take({}, collective, Capture(wire()).active);
    BallotBox::Papers& papers = *ballot.papers;
    papers.balance = balance;
    session_.wires.run(votes_, [&](ncclComm_t comm, cudaStream_t on) {
      check_nccl(ncclAllReduce(&papers.balance, &papers.incoming.imbalance, 1, ncclUint64, ncclSum,
                               comm, on),
                 "agreeing on a call");
    });
    merge(ballot);
    ballot_box().expect(ballot, votes_.wire, wire());
  });
}

std::unique_ptr<Flight> NcclClique::await(Ballot& ballot, const Wires::Calls& calls, bool merges,
                                          std::function<void()> deliver) {
  cudaStream_t calls_wire = session_.wires.stream(peer_ ? votes_.wire : 0);
  if (Capture(wire()) || Capture(calls_wire)) {
    fail_transport("this call waits for its peers, which it cannot while a CUDA graph is captured");
  }
  if (calls_wire != wire()) session_.gpu.fence(calls_wire).hold(wire());
  session_.wires.start(votes_, calls);
  auto flight = std::make_unique<Awaited>(*this, ballot, merges, std::move(deliver));
  // Once connected it takes microseconds, and then a caller that never waits holds up no peer.
  if (connected_) poll_until(Clock::time_point::max(), [&] { return flight->launch(); });
  return flight;
}

std::unique_ptr<Flight> NcclClique::vote(Tally& tally) {
  return session_.attempt([&] {
    Ballot& ballot = ballot_box().take(tally, {}, false);
    return await(ballot, exchange_of(ballot), peer_.has_value(),
                 [&tally, &ballot] { tally = ballot.papers->tally; });
  });
}

std::unique_ptr<Flight> NcclClique::gather(std::span<const std::byte, envelope_bytes> mine,
                                           std::span<std::byte> all) {
  std::byte* const room =
      session_.memory->envelopes.get() + envelope_bytes * votes_.wire * session_.size;
  const auto of = [&](int rank) { return room + envelope_bytes * rank; };
  std::ranges::copy(mine, of(ranks_.rank));
  const auto calls = [&](ncclComm_t comm, cudaStream_t stream) {
    if (peer_)
      return trade(of(ranks_.rank), of(1 - ranks_.rank), envelope_bytes, *peer_, comm, stream);
    check_nccl(ncclAllGather(of(ranks_.rank), room, envelope_bytes, ncclUint8, comm, stream),
               "exchanging notes");
  };
  return session_.attempt([&] {
    return await(ballot_box().take({}, {}, false), calls, false,
                 [room, all] { std::copy_n(room, all.size(), all.data()); });
  });
}

void NcclClique::prepare(std::string_view invitation) {
  native_ = session_.attempt(
      [&] { return session_.wires.open(0, id_of(invitation), ranks_.rank, ranks_.size); });
}

std::unique_ptr<Flight> NcclClique::run(const NativeCall& call) {
  return session_.enqueue(native_.value(), call.stream, [&](ncclComm_t comm, cudaStream_t stream) {
    check_nccl(issue(call, peer_.value_or(0), comm, stream), "starting a call");
  });
}

}  // namespace qccl::detail
