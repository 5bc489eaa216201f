#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "qccl/device.hpp"

namespace qccl {

namespace detail {
class Gpu;
}

using Clock = std::chrono::steady_clock;

/// Channels are numbered below this. Each communicator of a transport takes the next three.
inline constexpr int max_channels = 1 << 22;

/// One message. Those from one rank to another on one channel match in the order posted; other
/// channels never hold them up. None is empty, to the rank itself, or over 1 GiB.
struct Message {
  int peer;
  int channel;
  /// Only read by a send.
  std::byte* data;
  /// For a receive, the capacity: the matching send may be shorter, never longer.
  std::size_t bytes;
  /// For a receive in a batch that lends: the bytes may stay in the sender's memory.
  bool borrow = false;
};

/// Messages that start together. The spans are valid only during Transport::post.
struct Batch {
  std::span<const Message> sends;
  std::span<const Message> receives;
  Device device = Device::cpu;
  Stream stream = nullptr;
  /// Set only if the transport `lends`. The batch then takes two waits: see Flight::give_back.
  bool lends = false;
};

/// How to wait for a batch.
struct Wait {
  Clock::time_point deadline;
  /// The waiter is a background thread, and should leave the core to the application.
  bool background = false;
  /// The waiter is one of qccl's threads, and not the application's inside a call.
  bool on_worker = false;
};

/// A batch under way. qccl destroys one only after it has completed or the transport has been
/// aborted, and before the transport.
class Flight {
 public:
  virtual ~Flight() = default;

  /// Returns true once every receive has arrived and every send's memory may be reused, and false
  /// at the deadline. Throws TransportError if a peer or the transport has failed.
  virtual bool wait(const Wait& how) = 0;

  /// The peers that a wait which returned false, or threw, was still waiting for.
  virtual std::vector<int> pending() const = 0;

  /// Where a receive's bytes are, if they have stayed in the sender's memory, and otherwise null.
  virtual std::byte* borrowed(std::size_t /*receive*/) { return nullptr; }

  /// For a batch that lends, a wait covers only the receives until this is called. It ends the use
  /// of borrowed memory, and a wait then covers the sends, which end when peers have done the same.
  virtual void give_back() {}
};

/// What the executor needs to know of a transport. The same on all ranks, bar `concurrent`.
struct TransportTraits {
  /// The message size at which a pipeline runs best.
  std::size_t chunk_bytes = std::size_t{256} << 10;
  /// Several threads may use the transport at once, each with channels of its own. If not, qccl
  /// uses it only inside the application's calls, and polls by waiting with a past deadline.
  bool concurrent = true;
  /// Nothing touches a message's memory once `abort` has returned and its Flight is destroyed, so
  /// messages may point into the caller's tensors. If not, they point only into `allocate`d memory.
  bool cancellable = true;
  /// Ranks can read each other's `allocate`d memory, so a receive need not copy.
  bool lends = false;
  /// The ranks are threads of one process, and gain nothing from shared memory.
  bool in_process = false;
  /// Messages move only during a wait, so qccl polls them while it waits in shared memory.
  bool needs_polling = true;
  /// How many channels there are, up to `max_channels`.
  int channels = max_channels;
  /// A send starts only once the sender has heard of its receive, so on a long link qccl posts
  /// receives early. One may then share memory with a send that its message will be the answer to.
  bool rendezvous = false;
};

/// Moves bytes between ranks, and knows nothing of tensors.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual TransportTraits traits() const { return {}; }

  /// Staging memory, aligned to 64 bytes. Override it where messages need special memory, and then
  /// clear Config::shared_memory, which would put its own memory in its place.
  virtual std::shared_ptr<std::byte> allocate(std::size_t bytes);

  /// Starts a batch without waiting for any peer. Throws TransportError.
  virtual std::unique_ptr<Flight> post(const Batch& batch) = 0;

  /// Fails this rank's current and later waits and, where it can, those of its peers. Any thread
  /// may call it, more than once.
  virtual void abort() noexcept = 0;

  /// The peers that are known to have died or aborted, which one whose transport was destroyed in
  /// good order has not. qccl asks about ten times a second while it has calls under way, so that a
  /// failure reaches ranks that wait for someone else. A transport that wraps another passes it on.
  virtual std::vector<int> lost() { return {}; }

  /// Moves the application's own messages, if they use the same library and it moves them only when
  /// called, as MPI does: a peer may be unable to join a call until they have arrived. qccl calls
  /// this about every millisecond while the application waits elsewhere, and only on the waiting
  /// thread. Returns false if there is no need. A transport that wraps another passes it on.
  virtual bool progress() { return false; }

  /// Null but on qccl's GPU transports. A transport that wraps another passes it on.
  virtual detail::Gpu* gpu() { return nullptr; }
};

/// Transports for `ranks` threads of this process, in rank order.
std::vector<std::unique_ptr<Transport>> local_transports(int ranks);

}  // namespace qccl
