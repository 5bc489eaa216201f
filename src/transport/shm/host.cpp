#include "transport/shm/host.hpp"

#include <algorithm>

#include "transport/common.hpp"

namespace qccl::detail::shm {

using State = Status::State;

void Host::add(std::unique_ptr<Peer> peer) {
  const auto place = std::ranges::lower_bound(peers_, peer->rank(), {}, &Peer::rank);
  peers_.insert(place, std::move(peer));
}

Peer* Host::find(int rank) const {
  const auto place = std::ranges::lower_bound(peers_, rank, {}, &Peer::rank);
  return place != peers_.end() && (*place)->rank() == rank ? place->get() : nullptr;
}

bool Host::advance() const {
  bool busy = false;
  for (const auto& peer : peers_) {
    if (!peer->busy()) continue;
    peer->advance();
    busy |= peer->busy();
  }
  return busy;
}

void Host::check_open() const {
  if (aborted()) fail_transport("rank ", rank_, " has aborted");
}

void Host::check_peers(std::span<const Operation> operations, Clock::time_point now) {
  if (now >= next_probe_.load()) {
    next_probe_ = now + probe_period;
    for (const auto& peer : peers_) peer->probe();
  }
  for (const Operation& operation : operations) {
    if (!operation.stranded()) continue;
    // It may have done its part just before it went.
    operation.peer->advance();
    if (!operation.done()) blame(*operation.peer);
  }
}

/// Ranks abort when another dies, so a death is the cause worth naming.
std::vector<int> Host::lost() const {
  std::vector<int> dead, aborted;
  for (const auto& peer : peers_) {
    peer->probe();
    if (peer->died()) dead.push_back(peer->rank());
    if (peer->status().state == State::aborted) aborted.push_back(peer->rank());
  }
  return dead.empty() ? aborted : dead;
}

void Host::blame(const Peer& needed) const {
  if (needed.status().state == State::left) {
    fail_transport("rank ", needed.rank(), " has closed its transport");
  }
  if (needed.died()) fail_transport("rank ", needed.rank(), " has died");
  const std::vector<int> ranks = lost();
  if (ranks.empty() || !find(ranks[0])->died()) {
    fail_transport("rank ", needed.rank(), " has aborted");
  }
  fail_transport("rank ", needed.rank(), " has aborted, and rank ", ranks[0], " has died");
}

void Host::leave(State how) noexcept {
  State before = State::present;
  heap_->freeze();
  if (!state_.compare_exchange_strong(before, how) || !heap_->segment().mapped()) return;
  status().state = how;
  status().bell.ring();
  for (const auto& peer : peers_) peer->status().bell.ring();
}

}  // namespace qccl::detail::shm
