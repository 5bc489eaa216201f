#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "qccl/transport.hpp"
#include "transport/shm/heap.hpp"
#include "transport/shm/ring.hpp"

namespace qccl::detail::shm {

class Peer;

/// A word in the sender's segment, which the receiver sets when it has done with a message.
using Receipt = std::atomic<std::uint32_t>;

/// One end of a message.
struct Operation {
  Peer* peer = nullptr;
  Message message{};
  bool sends = false;
  /// A receive's place among those of its batch.
  std::size_t number = 0;
  /// A send's cell is in the ring, or a receive has arrived.
  std::atomic<bool> passed = false;
  Cell cell{};
  /// Set while the receiver may use the sender's memory.
  Receipt* receipt = nullptr;
  std::byte* borrowed = nullptr;

  bool done() const { return passed && (!sends || receipt == nullptr || *receipt != 0); }
  /// Not done, and its peer has gone.
  bool stranded() const;
};

/// Another rank of this host, and the messages to and from it. Any thread may use it.
class Peer {
 public:
  /// `index` and `own_index` are the two ranks' places on the host. Throws TransportError.
  Peer(int rank, const File& memory, File process, std::size_t index, Heap& own,
       std::size_t own_index);

  int rank() const { return rank_; }
  Status& status() const { return segment_.status(); }

  /// Never waits for the peer. The operation must stay in place until `finish`.
  void start(Operation& operation);
  /// Moves what it can without waiting. Like `start`, throws TransportError for a bad message.
  void advance();
  /// Whether some operation needs `advance`.
  bool busy() const { return busy_; }
  /// Ends the use of a receive's borrowed memory.
  void give_back(Operation& operation) const;
  /// Forgets an operation, done or not.
  void finish(Operation& operation);

  /// Asks the system whether the peer's process has ended.
  void probe() { ended_ = ended_ || readable(process_); }
  /// Whether its process has been seen to end with the transport still open.
  bool died() const { return ended_ && status().state == Status::State::present; }
  bool gone() const { return ended_ || status().state != Status::State::present; }

 private:
  /// A message that was in the way of one on another channel.
  struct Early {
    Cell cell;
    std::vector<std::byte> enclosed;
  };

  /// A message from outside the segment, moved into it until the peer has read it.
  struct Copy {
    std::shared_ptr<std::byte> memory;
    std::size_t capacity;
    Receipt* receipt;
  };

  void prepare(Operation& send);
  std::byte* copy_in(const Message& message, Receipt* receipt);
  Receipt* take_receipt();
  void check(const Cell& cell) const;
  void deliver(const Cell& cell, const std::byte* enclosed, Operation& receive);
  void move_messages();

  int rank_;
  Segment segment_;
  /// A pidfd. Unlike a socket's, its hang-up does not wait for children that the peer has forked.
  File process_;
  std::atomic<bool> ended_ = false, busy_ = false;
  Heap& own_;

  /// Guards the rest.
  std::mutex mutex_;
  Ring out_, in_;
  /// Sends that wait for room in the ring, and receives that wait for a cell, oldest first.
  std::vector<Operation*> sends_, receives_;
  /// By channel, oldest first.
  std::multimap<int, Early> early_;
  std::vector<Copy> copies_;
  std::vector<std::shared_ptr<std::byte>> receipt_pages_;
  std::vector<Receipt*> spare_receipts_;
};

inline bool Operation::stranded() const { return peer->gone() && !done(); }

}  // namespace qccl::detail::shm
