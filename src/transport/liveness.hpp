#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "transport/alarm.hpp"
#include "transport/gloo_driver.hpp"

namespace qccl::detail {

/// Knows which of Gloo's peers are still connected and, of the rest, which left in good order.
class Liveness {
 public:
  explicit Liveness(GlooDriver& gloo);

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
    std::unique_ptr<GlooDriver::Operation> sentinel;
    std::unique_ptr<GlooDriver::Operation> farewell;
    Presence presence = Presence::connected;
  };

  Presence look_for(int peer);
  bool said_farewell(int peer);

  GlooDriver& gloo_;
  std::mutex mutex_;
  std::vector<Peer> peers_;
};

}  // namespace qccl::detail
