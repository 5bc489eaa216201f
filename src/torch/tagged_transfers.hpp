#pragma once

#include <array>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "torch/letter.hpp"
#include "torch/matcher.hpp"
#include "torch/scoped_timeout.hpp"
#include "torch/step_queue.hpp"
#include "torch/work.hpp"

namespace qccl::pytorch {

/// Sends and receives of host tensors, with PyTorch's tags and any-source matching.
///
/// A notice goes ahead of each tensor, and the receiver matches on notices. A small tensor is
/// enclosed in its notice. The others are payloads, which follow in the order sent. Each arrives
/// straight into its receive, unless a later one is wanted first: then it waits in a copy.
///
/// A send that names a format or has labels ends with its receiver's verdict, so that both hear of
/// a disagreement. The tensor does not wait for that.
///
/// A thread that waits for a transfer does that transfer's work, and only such a thread looks at
/// the timeout. Within a millisecond, a monitor thread gives workers whatever nobody waits for.
/// tagged_transfers.cpp has the receives, tagged_sends.cpp the sends, and tagged_progress.cpp the
/// threads, failures and closing.
class TaggedTransfers : public std::enable_shared_from_this<TaggedTransfers> {
 public:
  explicit TaggedTransfers(Communicators& communicators);
  ~TaggedTransfers();

  /// Each throws ArgumentError for a bad peer or tensor, and TransportError if the group has
  /// failed. Later errors arrive through `work`.
  void send(const c10::intrusive_ptr<Work>& work, int rank, int tag);
  /// `rank` may be Mesh::any_peer.
  void receive(const c10::intrusive_ptr<Work>& work, int rank, int tag);

  /// Fails the receives that no send has matched, and takes no more transfers.
  void stop_listening();
  /// After that, returns whether every transfer finished by the deadline.
  bool drain(Clock::time_point deadline);

 private:
  using Lock = StepQueue::Lock;

  /// A send or a receive.
  struct Transfer {
    bool sends;
    int peer, tag;
    c10::intrusive_ptr<Work> work;
    Cargo cargo;
    /// What it is waiting for. Null while that is a notice from any peer.
    StepQueue* queue = nullptr;
    /// The threads that are waiting for it, one of which will complete its work.
    int waiters = 0;
    /// Once it is `settled` its tensor is no longer used, and its work remains to be completed.
    enum class State : std::uint8_t { moving, settled, completing, complete } state = State::moving;
    std::exception_ptr error;
  };
  using State = Transfer::State;
  using TransferPtr = std::shared_ptr<Transfer>;

  struct Incoming;
  using IncomingPtr = std::shared_ptr<Incoming>;

  struct Peer {
    Peer(Mesh& mesh, Communicator& host, int rank, const StepQueue::OnError& on_error);

    std::array<StepQueue*, 4> queues() {
      return {&notices_out, &payloads_out, &notices_in, &payloads_in};
    }
    /// Receives for notices stay posted, but matter only while a receive names this peer.
    bool needs(const StepQueue& queue) const {
      return !queue.empty() && (&queue != &notices_in || unmatched > 0);
    }

    StepQueue notices_out, payloads_out, notices_in, payloads_in;
    /// What has been enclosed since the peer last took a payload.
    std::size_t unreceived = 0;
    /// The receives that name this peer and have no letter yet, and the sends with no verdict.
    std::size_t unmatched = 0;
    /// Memory for notices, used in turn, and the number that have been posted.
    at::Tensor envelopes;
    std::size_t posted = 0;
    /// The letters whose payloads have no step yet, oldest first.
    std::deque<IncomingPtr> unclaimed;
  };

  // tagged_transfers.cpp

  static void push_pieces(StepQueue& queue, const at::Tensor& tensor);
  Cargo cargo_of(const Task& task, std::optional<int> peer) const;
  Peer& peer_at(int rank);
  void check_open(const char* call) const;
  void admit(const TransferPtr& transfer);
  void answer(Incoming& incoming, std::string_view error);
  void listen_to(int rank);
  void sort(int rank, std::span<std::byte> envelope);
  void match(const TransferPtr& receive, const IncomingPtr& incoming, Lock& lock);
  void set_aside(const IncomingPtr& incoming);
  ScopedTimeout timeout_for(const StepQueue& queue) const;
  std::size_t& unmatched_from(int peer);

  // tagged_sends.cpp

  void choose_route(Notice& notice, const Cargo& cargo, int rank, bool lossy);
  void await_verdict(const TransferPtr& send, int serial, std::exception_ptr error);
  void hear(const TransferPtr& send, const std::string& verdict);

  // tagged_progress.cpp

  std::exception_ptr attempt(const std::function<void()>& step);
  void settle(const TransferPtr& transfer, bool succeeded, const std::function<void()>& last_step);
  void complete(Transfer& transfer, Lock& lock);
  bool wait(Transfer& transfer, Clock::time_point deadline, Clock::duration waited);
  void advance_until_settled(Transfer& transfer, Lock& lock, Clock::time_point deadline);
  void time_out_if_silent(Transfer& transfer, Lock& lock);
  void advance(int rank, StepQueue& queue, Lock& lock, const Wait& how);
  bool poll_notices(Lock& lock);
  void delegate(const StepQueue* awaited = nullptr);
  void alert_monitor();
  void monitor();
  void check_peers(Lock& lock);
  void fail_for(int peer, const std::exception& error);
  void fail(std::string cause);
  void close(const std::string& cause);

  Communicators& communicators_;
  Mesh& mesh_;
  Communicator& host_;

  /// Guards the rest, and the transfers and queues.
  std::mutex mutex_;
  /// A step has finished.
  std::condition_variable changed_;
  /// Those that have been used.
  std::map<int, Peer> peers_;
  Matcher<TransferPtr, IncomingPtr> matcher_;
  /// Pairs sends with their verdicts, by their serial numbers.
  Matcher<TransferPtr, std::string> verdicts_;
  std::uint32_t serials_ = 0;
  /// The transfers that are not settled, and of those the unmatched receives from any peer.
  std::size_t unfinished_ = 0, unmatched_from_any_ = 0;
  /// Why no more transfers are taken, and why those under way have failed. Empty until then.
  std::string closed_, failure_;

  std::condition_variable alerted_;
  /// The monitor's rounds since it was last alerted.
  int quiet_rounds_ = 0;
  bool drained_ = false;
  std::thread monitor_;
  /// By peer and direction, these complete the works that nobody waits for. A future's callback may
  /// block, so it must not hold up a queue, nor the future of a transfer that it passes data on to.
  std::map<std::pair<int, bool>, Worker> completers_;
};

}  // namespace qccl::pytorch
