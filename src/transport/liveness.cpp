#include "transport/liveness.hpp"

namespace qccl::detail {
namespace {

constexpr std::chrono::seconds longest_farewell{1};

/// Whether the connection broke while the operation was waiting to start.
bool failed(GlooDriver::Operation& operation) {
  operation.interrupt();
  return breaks([&] { operation.wait(Alarm::never); });
}

}  // namespace

Liveness::Liveness(GlooDriver& gloo) : gloo_(gloo), peers_(static_cast<std::size_t>(gloo.size())) {
  for (int rank = 0; rank < gloo.size(); ++rank) {
    if (rank == gloo.rank()) continue;
    Peer& peer = peers_[rank];
    const bool gone = breaks([&] {
      peer.sentinel = gloo.post(false, rank, GlooDriver::sentinel_tag, {});
      // A message for a buffer that is gone jams the connection, so connections that will outlive
      // this object get no receive that a peer may match.
      if (!gloo.shared()) peer.farewell = gloo.post(false, rank, GlooDriver::farewell_tag, {});
    });
    // No error yet: a peer cannot have been asked for anything, so it may have had nothing to say.
    if (gone) peer.presence = Presence::left;
  }
}

bool Liveness::connected(int peer) { return look_for(peer) == Presence::connected; }

std::vector<int> Liveness::lost() {
  std::vector<int> ranks;
  for (int rank = 0; rank < gloo_.size(); ++rank) {
    if (rank != gloo_.rank() && look_for(rank) == Presence::lost) ranks.push_back(rank);
  }
  return ranks;
}

Liveness::Presence Liveness::look_for(int peer) {
  const std::lock_guard lock(mutex_);
  Presence& presence = peers_[peer].presence;
  if (presence == Presence::connected && failed(*peers_[peer].sentinel)) {
    presence = said_farewell(peer) ? Presence::left : Presence::lost;
  }
  return presence;
}

/// Of a peer whose connection has ended.
bool Liveness::said_farewell(int peer) {
  if (gloo_.shared()) return gloo_.offered(peer, GlooDriver::farewell_tag);
  // Gloo fails a connection's operations one by one, under the lock that posting another takes.
  breaks([&] { gloo_.post(false, peer, GlooDriver::sentinel_tag, {}); });
  return !failed(*peers_[peer].farewell);
}

void Liveness::bid_farewell(Alarm& alarm) {
  std::vector<std::unique_ptr<GlooDriver::Operation>> sends;
  for (int rank = 0; rank < gloo_.size(); ++rank) {
    if (rank == gloo_.rank()) continue;
    breaks([&] { sends.push_back(gloo_.post(true, rank, GlooDriver::farewell_tag, {})); });
  }
  if (gloo_.shared()) return;
  // Closing a connection would drop what Gloo has yet to write.
  const auto deadline = Clock::now() + longest_farewell;
  for (const auto& send : sends) {
    breaks([&] {
      while (Clock::now() < deadline && !alarm.wait(*send, deadline)) {
      }
    });
  }
}

}  // namespace qccl::detail
