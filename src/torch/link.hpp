#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <vector>

#include "qccl/transport.hpp"
#include "transport/alarm.hpp"

namespace qccl::pytorch {

/// The sends and receives of PyTorch's Gloo or MPI backend, with what they lack: a wait that can
/// give up harmlessly, word of a peer that has gone, and a way to fail every peer at once.
///
/// Gloo raises SIGPIPE when a peer dies. Python ignores that signal, so nothing here masks it.
class Link {
 public:
  static constexpr int any_peer = -1;
  /// Tags from here up are free for users of the link.
  static constexpr int first_tag = 1;
  /// How soon a wait should look up to see whether its peer is still there.
  static constexpr std::chrono::milliseconds period = detail::Alarm::period;

  /// One send or receive. If it is not done, abort the link before destroying it.
  struct Transfer {
    c10::intrusive_ptr<c10d::Work> work;
    int peer = any_peer;
    bool sends = false;
    bool done = false;
  };

  explicit Link(c10::intrusive_ptr<c10d::Backend> inner);
  ~Link();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Whether `abort` stops transfers from touching their memory.
  bool cancellable() const { return !polled_; }
  bool polled() const { return polled_; }

  /// Throws TransportError, as do `wait` and `check`.
  Transfer start(bool sends, int peer, int tag, std::span<std::byte> memory);
  /// Keeps the tensor for as long as it may be touched.
  Transfer start(bool sends, int peer, int tag, const at::Tensor& bytes);
  /// Returns whether the transfer is done, at `deadline` or earlier.
  bool wait(Transfer& transfer, Clock::time_point deadline);
  /// Throws if the transfer's peer has gone without finishing it.
  void check(Transfer& transfer);
  bool connected(int peer) { return presence(peer) == Presence::here; }
  /// The peers that have gone without saying so.
  std::vector<int> lost();
  /// Throws TransportError if there is one.
  void check_peers();

  /// Fails every wait, here and on the peers.
  void abort() noexcept;
  /// Says goodbye unless aborted, and closes the connections. No thread may be using them.
  void disconnect();

 private:
  /// A receive that only the peer's goodbye matches. It fails when the connection does.
  struct Sentinel {
    c10::intrusive_ptr<c10d::Work> work;
    std::byte goodbye{};
  };
  enum class Presence : std::uint8_t { here, left, lost };

  Presence presence(int peer);
  std::vector<Transfer> say_goodbye();
  template <class Step>
  void attempt(const Transfer& transfer, const char* cause, Step step);

  c10::intrusive_ptr<c10d::Backend> inner_;
  const int rank_, size_;
  /// MPI's backend holds a process-wide lock while it waits, so it is only ever tested.
  const bool polled_;
  std::atomic<bool> aborted_ = false;

  std::mutex sentinels_mutex_;
  std::vector<Sentinel> sentinels_;

  /// On Gloo, aborting a work only interrupts its current or next wait, and leaves it posted.
  detail::Alarm alarm_;
};

/// A transport over `peers` of the link, which it numbers in that order. Transports that share two
/// peers need different `band`s.
std::unique_ptr<Transport> link_transport(Link& link, std::vector<int> peers, int band);

}  // namespace qccl::pytorch
