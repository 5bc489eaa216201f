#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>

#include "torch/link.hpp"
#include "torch/worker.hpp"

namespace qccl::pytorch {

/// Sends to one peer, or receives from it, that finish in order, each with what must follow it.
///
/// Gloo moves the bytes by itself, but tells only a thread that waits. So some thread has to
/// advance the queue: the application's if it is waiting anyway, which saves waking two threads a
/// message, and otherwise the queue's worker. All methods need the owner's lock.
class StepQueue {
 public:
  using Lock = std::unique_lock<std::mutex>;
  /// Called without the lock, and must abort the link.
  using OnError = std::function<void(int peer, const std::exception&)>;

  struct Step {
    /// The memory to send or receive, if any, and a tensor that keeps it alive.
    std::optional<std::span<std::byte>> message;
    at::Tensor owner;
    /// The message's first byte is zero until it arrives.
    bool visible = false;
    /// `then` cannot be cut short at a deadline, so only the worker may call it.
    bool blocks = false;
    /// Called without the lock, with false if the group has failed.
    std::function<void(bool)> then;
  };

  /// Waking a core that has gone idle takes longer than a small message does.
  static constexpr std::chrono::microseconds spin_time{200};

  StepQueue(Link& link, int peer, bool sends, int tag, OnError on_error);

  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  bool advancing() const { return advancing_; }
  /// These two describe the first step, and are false if there is none.
  bool blocks() const { return !empty() && entries_.front().step.blocks; }
  bool arrived() const { return !empty() && entries_.front().arrived(); }
  /// When a step last finished.
  Clock::time_point last_progress() const { return last_progress_; }

  void push(Step step);
  /// Waits until `deadline` at most for the first step, and finishes it. There must be one, and no
  /// other thread may be advancing. It releases the lock meanwhile.
  void advance(Lock& lock, Clock::time_point deadline, bool spins);
  /// Forgets receives that nothing waits for, just before the link is disconnected.
  void clear();

  Worker worker;
  /// The worker has been asked to advance the queue.
  bool delegated = false;
  /// The threads that have waited for this queue for the group's timeout, and are waiting still.
  std::atomic<int> overdue = 0;

 private:
  struct Entry {
    Step step;
    Link::Transfer transfer;
    /// Why it could not start.
    std::exception_ptr error;

    bool arrived() const;
  };

  void start_more();
  bool await(Entry& entry, Clock::time_point deadline, bool spins);
  void conclude(Entry& entry, bool succeeded);

  Link& link_;
  int peer_;
  bool sends_;
  int tag_;
  OnError on_error_;
  std::deque<Entry> entries_;
  std::size_t started_ = 0;
  bool advancing_ = false;
  Clock::time_point last_progress_;
};

}  // namespace qccl::pytorch
