#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "transport/shm/peer.hpp"

namespace qccl::detail::shm {

/// A rank's view of its host: its own segment, its peers there, and which of them have failed.
class Host {
 public:
  /// How often a waiter asks whether its peers' processes are alive.
  static constexpr std::chrono::milliseconds probe_period{50};

  Host(int rank, std::shared_ptr<Heap> heap) : rank_(rank), heap_(std::move(heap)) {}
  ~Host() { leave(Status::State::left); }

  void add(std::unique_ptr<Peer> peer);

  Heap& heap() const { return *heap_; }
  Status& status() const { return heap_->segment().status(); }
  /// The ranks of the host, this one included.
  int size() const { return static_cast<int>(peers_.size()) + 1; }
  /// Null for a rank of another host.
  Peer* find(int rank) const;

  /// Advances every operation, whichever batch it is in, since a peer may be waiting for any.
  /// Returns whether some need more of it.
  bool advance() const;

  /// Throws TransportError if this rank has aborted.
  void check_open() const;
  /// Throws TransportError if a peer has gone while one of the operations needs it.
  void check_peers(std::span<const Operation> operations, Clock::time_point now);
  /// The peers that have died or, if none has, those that have aborted.
  std::vector<int> lost() const;

  /// Tells the peers. Only the first call counts.
  void leave(Status::State how) noexcept;
  bool aborted() const { return state_ == Status::State::aborted; }

 private:
  [[noreturn]] void blame(const Peer& needed) const;

  int rank_;
  std::shared_ptr<Heap> heap_;
  /// In rank order.
  std::vector<std::unique_ptr<Peer>> peers_;
  std::atomic<Status::State> state_ = Status::State::present;
  std::atomic<Clock::time_point> next_probe_{};
};

}  // namespace qccl::detail::shm
