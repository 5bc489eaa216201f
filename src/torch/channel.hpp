#pragma once

#include <memory>
#include <span>

#include "qccl/transport.hpp"
#include "torch/mesh.hpp"

namespace qccl::pytorch {

/// Messages to one peer, or from it, which match in order.
class Channel {
 public:
  /// A send or receive under way. Destroying an unfinished receive harms nothing, provided that no
  /// more is wanted of the peer.
  class Operation {
   public:
    virtual ~Operation() = default;

    /// Returns whether it has finished, by the deadline or within 100 ms. Throws TransportError.
    virtual bool wait(const Wait& how) = 0;
    /// Whether a receive's message has begun to arrive. Its memory must start with a zero, and the
    /// message must not.
    virtual bool arrived() = 0;
  };

  virtual ~Channel() = default;

  /// Throws TransportError.
  virtual std::unique_ptr<Operation> start(std::span<std::byte> memory) = 0;
  /// How many receives to keep posted, so that a sender need not wait to hear of one.
  virtual std::size_t receives_ahead() const = 0;
};

std::unique_ptr<Channel> mesh_channel(Mesh& mesh, bool sends, int peer, int tag,
                                      std::chrono::microseconds round_trip = {});
/// `transport` must reach the peer through shared memory. There is one such channel each way.
std::unique_ptr<Channel> shared_memory_channel(Transport& transport, bool sends, int peer);

}  // namespace qccl::pytorch
