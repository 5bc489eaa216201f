#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "torch/communicators.hpp"
#include "torch/work.hpp"

namespace qccl::pytorch {

/// Sends and receives with PyTorch's tags and any-source matching, over the core's, which go
/// strictly in order between two ranks.
///
/// A notice goes ahead of each tensor, and the receiver matches on notices. A small host tensor is
/// enclosed in its notice. Any other arrives straight into its receive, unless a later one is
/// wanted first: then it waits in a copy.
class Mail {
 public:
  explicit Mail(Communicators& communicators);
  ~Mail();

  /// Each throws ArgumentError for a bad peer or tensor, and otherwise reports through `work`.
  void send(const c10::intrusive_ptr<Work>& work, int peer, int tag);
  /// `peer` may be Link::any_peer.
  void receive(const c10::intrusive_ptr<Work>& work, int peer, int tag);

  /// Fails the receives that no send has matched, and takes no more.
  void stop_listening();
  /// Returns whether every transfer finished by the deadline.
  bool drain(Clock::time_point deadline);

 private:
  struct Notice {
    std::int64_t count;
    std::int32_t tag;
    at::ScalarType dtype;
    bool on_gpu;
    bool encloses;
    std::uint8_t unused = 0;
  };
  struct Letter;
  struct Receive {
    c10::intrusive_ptr<Work> work;
    int peer, tag;
    Clock::time_point deadline;
    /// Its peer had left at the last check, though perhaps just after a notice.
    bool deserted = false;
  };
  struct Peer {
    /// What has been enclosed since the peer last received a tensor that was not.
    std::atomic<std::size_t> unreceived = 0;
    Worker outbox, inbox;
    /// Announced and not yet matched, oldest first.
    std::deque<std::shared_ptr<Letter>> letters;
  };

  void check(const TensorList& tensors, std::optional<int> peer, const char* call) const;
  void expect_notice();
  void listen();
  Link::Transfer* await_receives();
  std::shared_ptr<Letter> open(int peer);
  void sort();
  bool match(const Receive& receive);
  void fetch(Letter& letter, int peer, c10::Device device, Stream stream);
  void deliver(Letter& letter, int peer, const at::Tensor& output, Stream stream);
  void check_receives();

  Communicators& communicators_;
  Link& link_;
  std::vector<Peer> peers_;
  std::mutex send_mutex_, mutex_;
  std::condition_variable wanted_;
  /// Those that no letter has matched, oldest first.
  std::list<Receive> receives_;
  /// Why no more receives are taken.
  std::exception_ptr closed_;
  /// The receive for the next notice, if one is posted, and its memory.
  Link::Transfer next_;
  at::Tensor incoming_;
  std::thread listener_;
};

}  // namespace qccl::pytorch
