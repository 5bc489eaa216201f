#include "transport/gloo/roster.hpp"

#include <gloo/common/error.h>
#include <gloo/common/logging.h>

#include "transport/gloo/sigpipe.hpp"

namespace qccl::detail {
namespace {

constexpr std::uint64_t sentinel_slot = std::uint64_t{0x72} << 56;
constexpr std::uint64_t farewell_slots = std::uint64_t{0x73} << 56;
constexpr std::chrono::seconds longest_farewell{1};

/// Whether `step` finds its connection broken.
template <class Step>
bool breaks(Step step) {
  try {
    step();
    return false;
  } catch (const gloo::IoException&) {
    return true;
  } catch (const gloo::EnforceNotMet&) {
    return true;  // An older Gloo posts to a connection that this rank has closed, and trips.
  }
}

/// Whether the connection broke while the operation was waiting to start.
bool failed(const GlooOperation& operation) {
  operation.abort();
  return breaks([&] { operation.wait(); });
}

}  // namespace

Roster::Roster(gloo::Context& context, std::uint64_t number, bool alone)
    : context_(context),
      farewell_slot_(farewell_slots + number),
      alone_(alone),
      peers_(static_cast<std::size_t>(context.size)) {
  const SigpipeGuard guard;
  for (int rank = 0; rank < context.size; ++rank) {
    if (rank == context.rank) continue;
    Peer& peer = peers_[rank] = {operation(rank, false), operation(rank, false)};
    const bool gone = breaks([&] {
      peer.sentinel.buffer->recv(rank, sentinel_slot);
      if (alone_) peer.farewell.buffer->recv(rank, farewell_slot_);
    });
    // No error yet: a peer cannot have been asked for anything, so it may have had nothing to say.
    if (gone) peer.presence = Presence::left;
  }
}

GlooOperation Roster::operation(int peer, bool sends) const {
  return {context_.createUnboundBuffer(nullptr, 0), peer, sends};
}

bool Roster::connected(int peer) { return look_for(peer) == Presence::connected; }

std::vector<int> Roster::lost() {
  std::vector<int> ranks;
  for (int rank = 0; rank < context_.size; ++rank) {
    if (rank != context_.rank && look_for(rank) == Presence::lost) ranks.push_back(rank);
  }
  return ranks;
}

Roster::Presence Roster::look_for(int peer) {
  const std::lock_guard lock(mutex_);
  Presence& presence = peers_[peer].presence;
  if (presence == Presence::connected && failed(peers_[peer].sentinel)) {
    presence = said_farewell(peer) ? Presence::left : Presence::lost;
  }
  return presence;
}

/// Of a peer whose connection has ended.
bool Roster::said_farewell(int peer) {
  if (alone_) {
    // Gloo fails a connection's operations one by one, under the lock that posting another takes.
    breaks([&] { peers_[peer].sentinel.buffer->recv(peer, sentinel_slot); });
    return !failed(peers_[peer].farewell);
  }
  // A message for a buffer that is gone jams the connection, so a context that will outlive this
  // object has no receive posted. But Gloo remembers that the send was offered, and only then does
  // a receive from any rank touch the connection.
  std::byte unused{};
  const auto probe = context_.createUnboundBuffer(&unused, 1);
  return breaks([&] { probe->recv(std::vector{peer}, farewell_slot_); });
}

void Roster::bid_farewell(Alarm& alarm) {
  const SigpipeGuard guard;
  std::vector<GlooOperation> sends;
  for (int rank = 0; rank < context_.size; ++rank) {
    if (rank == context_.rank) continue;
    GlooOperation send = operation(rank, true);
    if (!breaks([&] { send.buffer->send(rank, farewell_slot_); })) sends.push_back(std::move(send));
  }
  if (!alone_) return;
  // Closing a connection would drop what Gloo has yet to write.
  const auto deadline = Clock::now() + longest_farewell;
  for (GlooOperation& send : sends) {
    const auto wait = [&] { send.done = alarm.wait(send, deadline); };
    while (!send.done && Clock::now() < deadline && !breaks(wait)) {
    }
  }
}

}  // namespace qccl::detail
