#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "cuda/transport/nccl/wires.hpp"
#include "protocol/tally.hpp"

namespace qccl::detail {

/// The pinned memory in which the GPU merges tallies, and the reading of their verdicts.
///
/// Each vote has a Ballot of its own until it has been read or its graph has been destroyed. So the
/// host may run any distance ahead of the GPU: at worst it waits for the oldest. The application's
/// thread casts votes, and any thread collects them.
class BallotBox {
 public:
  /// What the GPU reads and writes.
  struct Papers {
    Tally tally;
    /// What a kernel is to merge into it.
    Tally incoming;
    /// This rank's term of the imbalance.
    std::uint64_t balance;
  };

  struct Ballot {
    std::shared_ptr<std::byte> memory;
    Papers* papers;
    OwnedEvent counted = make_event();
    /// The call that a verdict is about. Null if the host waits for the tally and judges it itself.
    std::optional<Collective> collective;
    std::atomic<bool> arrived = false;
    std::atomic<bool> in_graph = false;
  };

  explicit BallotBox(Failure& failure);

  /// A ballot with this vote. Outside a capture, it may wait for the GPU to be done with one.
  Ballot& take(const Tally& vote, std::optional<Collective> collective, bool capturing);
  /// Expects the ballot to have been counted once the wire's stream has got this far.
  void expect(Ballot& ballot, int wire, cudaStream_t stream);
  /// For one that the host has waited for.
  void release(Ballot& ballot);

  /// Reads the ballots that have arrived, and those of graphs, and publishes a verdict against any.
  /// Returns whether none is expected.
  bool collect();
  /// Never blocks.
  bool expecting() const { return expected_count_ > 0; }

  /// Whether a graph may still use the memory.
  bool captured() const;

 private:
  void grow();
  void judge(const Ballot& ballot);

  Failure& failure_;
  std::vector<std::unique_ptr<Ballot>> ballots_;
  std::atomic<int> expected_count_ = 0;

  /// Guards these.
  std::mutex mutex_;
  std::vector<Ballot*> idle_, in_graphs_;
  std::array<std::deque<Ballot*>, wire_count> expected_;
};

}  // namespace qccl::detail
