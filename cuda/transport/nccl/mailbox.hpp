#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/transport/nccl/wires.hpp"

namespace qccl::detail {

/// Exchanges of envelopes. Each has pinned memory of its own, which NCCL reads and writes, until it
/// has been read or its graph has been destroyed. So the host may run any distance ahead of the
/// GPU: at worst it waits for the oldest.
///
/// The application's thread starts exchanges, and any thread collects them.
class Mailbox {
 public:
  Mailbox(int rank, int size, Wires& wires, std::shared_ptr<Failure> failure);
  ~Mailbox();

  /// An exchange that the host waits for.
  std::unique_ptr<Flight> post(const Batch& batch);

  /// An exchange that is judged when it arrives. Between these two steps, its wire must be made to
  /// follow its stream.
  struct Slot;
  Slot& prepare(const Announcement& announcement);
  void announce(Slot& slot);

  /// Reads the exchanges that have arrived, and publishes a verdict against any. Returns whether
  /// none is left.
  bool collect();

  /// Whether a graph may still use the memory.
  bool captured() const;

 private:
  class Exchange;

  Slot& take(bool may_wait);
  void grow();
  void release(Slot& slot);
  void send(Slot& slot);
  void expect(Slot& slot);

  int rank_;
  std::size_t size_;
  Wires& wires_;
  std::shared_ptr<Failure> failure_;
  std::vector<std::unique_ptr<Slot>> slots_;
  std::vector<Slot*> in_graphs_;

  /// Guards these.
  std::mutex mutex_;
  std::vector<Slot*> idle_;
  std::array<std::deque<Slot*>, channels_per_communicator> expected_;
};

}  // namespace qccl::detail
