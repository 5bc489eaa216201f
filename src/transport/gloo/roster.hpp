#pragma once

#include <gloo/context.h>

#include <cstdint>
#include <mutex>
#include <vector>

#include "transport/gloo/operation.hpp"

namespace qccl::detail {

/// Knows which peers are still connected and, of the rest, which left in good order.
class Roster {
 public:
  /// `number` tells this transport from the context's others. It is `alone` if the context will be
  /// destroyed with it.
  Roster(gloo::Context& context, std::uint64_t number, bool alone);

  bool connected(int peer);
  /// The peers whose connection ended with no farewell.
  std::vector<int> lost();
  /// Tells every peer that this rank needs nothing more.
  void bid_farewell(Alarm& alarm);

 private:
  enum class Presence : std::uint8_t { connected, left, lost };

  struct Peer {
    /// When a connection breaks, Gloo fails the operations that have not started but forgets those
    /// under way. This receive never starts.
    GlooOperation sentinel;
    GlooOperation farewell;
    Presence presence = Presence::connected;
  };

  GlooOperation operation(int peer, bool sends) const;
  Presence look_for(int peer);
  bool said_farewell(int peer);

  gloo::Context& context_;
  std::uint64_t farewell_slot_;
  bool alone_;
  std::mutex mutex_;
  std::vector<Peer> peers_;
};

}  // namespace qccl::detail
