#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "torch/channel.hpp"
#include "torch/worker.hpp"

namespace qccl::pytorch {

/// Sends to one peer, or receives from it, that finish in order, each with what must follow it.
///
/// A channel tells only a thread that waits that a message has finished. So some thread has to
/// advance the queue: the application's if it is waiting anyway, which saves waking two threads a
/// message, and otherwise the queue's worker. All methods need the owner's lock.
class StepQueue {
 public:
  using Lock = std::unique_lock<std::mutex>;
  /// Called without the lock, and must abort the mesh.
  using OnError = std::function<void(const std::exception&)>;

  struct Step {
    /// The memory to send or receive, if any, and what keeps it alive.
    std::optional<std::span<std::byte>> message;
    std::shared_ptr<void> owner;
    /// `then` cannot be cut short at a deadline, so only the worker may call it.
    bool blocks = false;
    /// Called without the lock, with false if the group has failed.
    std::function<void(bool)> then;
  };

  /// Its steps fail once `mesh` is aborted, whatever the channel.
  StepQueue(Mesh& mesh, std::unique_ptr<Channel> channel, OnError on_error);

  const Channel& channel() const { return *channel_; }
  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  bool advancing() const { return advancing_; }
  /// Whether there is a first step, and it `blocks`.
  bool blocks() const { return !empty() && entries_.front().step.blocks; }
  /// Whether there is a first step, no thread is advancing it, and its message has arrived.
  bool arrived() const;
  /// When a step last finished.
  Clock::time_point last_progress() const { return last_progress_; }

  void push(Step step);
  /// Waits until the deadline at most for the first step, and finishes it. There must be one, and
  /// no other thread may be advancing. It releases the lock meanwhile.
  void advance(Lock& lock, const Wait& how);
  /// Forgets receives that nothing waits for, just before the mesh is disconnected.
  void clear();

  Worker worker;
  /// The worker has been asked to advance the queue.
  bool delegated = false;
  /// The threads that have waited for this queue for the group's timeout, and are waiting still.
  std::atomic<int> overdue = 0;

 private:
  struct Entry {
    Step step;
    std::unique_ptr<Channel::Operation> operation;
    /// Why it could not start.
    std::exception_ptr error;
  };

  void start_more();
  bool await(Entry& entry, const Wait& how);
  void conclude(Entry& entry, bool succeeded);

  Mesh& mesh_;
  std::unique_ptr<Channel> channel_;
  OnError on_error_;
  std::deque<Entry> entries_;
  std::size_t started_ = 0;
  bool advancing_ = false;
  Clock::time_point last_progress_;
};

}  // namespace qccl::pytorch
