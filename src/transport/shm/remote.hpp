#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "qccl/transport.hpp"

namespace qccl::detail::shm {

/// The parts of batches that go to other hosts. A transport such as MPI moves them only while one
/// is waited for, so a thread that waits in shared memory has to keep them going.
class Remote {
 public:
  class Part {
   public:
    Part(Remote& remote, std::unique_ptr<Flight> flight)
        : remote_(remote), flight_(std::move(flight)) {
      const std::lock_guard lock(remote_.mutex_);
      remote_.parts_.push_back(this);
    }

    ~Part() {
      const std::lock_guard lock(remote_.mutex_);
      std::erase(remote_.parts_, this);
    }

    bool done() const { return done_; }

    bool wait(const Wait& how) {
      const std::lock_guard lock(mutex_);
      return done_ = done_ || flight_->wait(how);
    }

    std::vector<int> pending() const {
      const std::lock_guard lock(mutex_);
      return done_ ? std::vector<int>() : flight_->pending();
    }

   private:
    friend Remote;

    Remote& remote_;
    std::unique_ptr<Flight> flight_;
    std::atomic<bool> done_ = false;
    mutable std::mutex mutex_;
  };

  explicit Remote(bool needs_polling) : needs_polling_(needs_polling) {}

  /// Polls the parts that no thread is waiting for, and returns whether some need more of it.
  bool advance() {
    // Gloo cannot poll: each look would block until the part had finished or an alarm had rung.
    if (!needs_polling_) return false;
    const std::lock_guard lock(mutex_);
    bool busy = false;
    for (Part* part : parts_) {
      const std::unique_lock idle(part->mutex_, std::try_to_lock);
      if (!idle || part->done_) continue;
      part->done_ = part->flight_->wait({});
      busy |= !part->done_;
    }
    return busy;
  }

 private:
  bool needs_polling_;
  std::mutex mutex_;
  std::vector<Part*> parts_;
};

}  // namespace qccl::detail::shm
