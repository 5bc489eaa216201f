// The part of TaggedTransfers that decides which thread advances each queue, and what ends a wait.

#include <algorithm>

#include "support/messages.hpp"
#include "support/text.hpp"
#include "torch/tagged_transfers.hpp"

namespace qccl::pytorch {
namespace {

/// The monitor makes a round this often until so many have passed with no new work. Waking it for
/// each transfer would cost more than a small one takes.
constexpr std::chrono::milliseconds round_time{1};
constexpr int quick_rounds = 16;

/// A thread that has nothing to advance yields for this long before it sleeps, as waking a core
/// that has gone idle takes longer than a small message does.
constexpr std::chrono::microseconds spin_time{200};

/// No channel can wait for the first of several receives, so a receive from any peer polls. Its
/// pauses are this share of the time that it has waited, up to `round_time`.
constexpr int pause_divisor = 8;

}  // namespace

TaggedTransfers::~TaggedTransfers() {
  stop_listening();
  drain(Clock::time_point::max());
}

/// Returns the step's error, which fails the group unless it is an ArgumentError. Call it without
/// the lock.
std::exception_ptr TaggedTransfers::attempt(const std::function<void()>& step) {
  try {
    step();
    return nullptr;
  } catch (const ArgumentError&) {
    return std::current_exception();
  } catch (const std::exception& failure) {
    fail(failure.what());
    return std::current_exception();
  }
}

/// Takes the transfer's last step, unless the group has failed. Call it without the lock.
void TaggedTransfers::settle(const TransferPtr& transfer, bool succeeded,
                             const std::function<void()>& last_step) {
  std::exception_ptr error = succeeded ? attempt(last_step) : nullptr;
  transfer->cargo.parcel.tensors.clear();

  const Lock lock(mutex_);
  if (!succeeded) {
    const std::string& cause = failure_.empty() ? closed_ : failure_;
    error =
        std::make_exception_ptr(TransportError((transfer->sends ? "send: " : "recv: ") + cause));
  }
  // One that has timed out has its error already.
  if (!transfer->error || !error) transfer->error = error;
  transfer->state = State::settled;
  --unfinished_;
  changed_.notify_all();
  if (transfer->waiters > 0) return;
  Worker& completer = completers_[{transfer->peer, transfer->sends}];
  // A callback may drop the group.
  completer.enqueue([this, kept = weak_from_this().lock(), transfer] {
    Lock held(mutex_);
    complete(*transfer, held);
  });
}

/// Completes the work of a settled transfer, unless another thread has.
void TaggedTransfers::complete(Transfer& transfer, Lock& lock) {
  if (transfer.state != State::settled) return;
  transfer.state = State::completing;
  lock.unlock();
  transfer.error ? transfer.work->fail(transfer.error) : transfer.work->run([](Stream) {});
  transfer.work.reset();
  lock.lock();
  transfer.state = State::complete;
  changed_.notify_all();
}

/// Returns whether the transfer's work is complete. The application has `waited` for it so far.
bool TaggedTransfers::wait(Transfer& transfer, Clock::time_point deadline, Clock::duration waited) {
  Lock lock(mutex_);
  ++transfer.waiters;
  const bool overdue = waited >= communicators_.timeout();
  StepQueue* const urged = overdue ? transfer.queue : nullptr;
  if (urged != nullptr) ++urged->overdue;
  advance_until_settled(transfer, lock, deadline);
  if (urged != nullptr) --urged->overdue;
  if (overdue && transfer.state == State::moving) time_out_if_silent(transfer, lock);
  --transfer.waiters;

  complete(transfer, lock);
  changed_.wait_until(lock, deadline, [&] { return transfer.state != State::completing; });
  return transfer.state == State::complete;
}

void TaggedTransfers::advance_until_settled(Transfer& transfer, Lock& lock,
                                            Clock::time_point deadline) {
  const auto start = Clock::now();
  for (auto now = start; transfer.state == State::moving && now < deadline; now = Clock::now()) {
    StepQueue* const queue = transfer.queue;
    // The peer may need our other transfers to move first. A notice seldom waits for anything.
    if (queue == nullptr || queue != &peer_at(transfer.peer).notices_out) delegate(queue);

    if (queue == nullptr) {
      if (poll_notices(lock)) continue;
    } else if (!queue->empty() && !queue->advancing() && !queue->blocks()) {
      advance(transfer.peer, *queue, lock, {deadline});
      continue;
    }
    if (now < start + spin_time) {
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
    } else {
      const auto pause = std::min<Clock::duration>((now - start) / pause_divisor, round_time);
      changed_.wait_until(lock, queue == nullptr ? now + pause : deadline);
    }
  }
}

void TaggedTransfers::time_out_if_silent(Transfer& transfer, Lock& lock) {
  // A step that blocks sees its own silences, and times out because its queue is overdue.
  if (!closed_.empty() || (transfer.queue != nullptr && transfer.queue->blocks())) return;
  const std::chrono::milliseconds timeout = communicators_.timeout();
  const auto now = Clock::now();
  for (auto& [rank, peer] : peers_) {
    if (transfer.peer != rank && transfer.peer != Mesh::any_peer) continue;
    for (const StepQueue* queue : peer.queues()) {
      if (now - queue->last_progress() < timeout) return;
    }
  }
  const std::string message = detail::concat(
      transfer.sends ? "send" : "recv", ": timed out after ", timeout.count(), " ms waiting for ",
      transfer.peer == Mesh::any_peer ? "any rank" : detail::concat("rank ", transfer.peer),
      transfer.sends ? " to receive" : " to send", " with tag ", transfer.tag);
  transfer.error = std::make_exception_ptr(TimeoutError(message));
  ++unfinished_;  // The group must not close under this thread.
  lock.unlock();
  fail(message);
  lock.lock();
  --unfinished_;
  changed_.notify_all();
}

void TaggedTransfers::advance(int rank, StepQueue& queue, Lock& lock, const Wait& how) {
  queue.advance(lock, how);
  listen_to(rank);
  if (peer_at(rank).needs(queue) && !queue.delegated) alert_monitor();
  changed_.notify_all();
}

/// Sorts a notice of each peer from which one has arrived, and returns whether there was any.
bool TaggedTransfers::poll_notices(Lock& lock) {
  bool found = false;
  for (auto& [rank, peer] : peers_) {
    if (!peer.notices_in.arrived()) continue;
    advance(rank, peer.notices_in, lock, {Clock::time_point::max()});
    found = true;
  }
  return found;
}

/// Has workers advance the queues that need it, but for one that this thread is about to advance.
void TaggedTransfers::delegate(const StepQueue* awaited) {
  for (auto& entry : peers_) {
    for (StepQueue* queue : entry.second.queues()) {
      if (!entry.second.needs(*queue) || queue->advancing() || queue->delegated) continue;
      if (queue == awaited && !queue->blocks()) continue;
      queue->delegated = true;
      queue->worker.enqueue([this, &entry, queue] {
        Lock lock(mutex_);
        while (entry.second.needs(*queue) && !queue->advancing()) {
          advance(entry.first, *queue, lock, {Clock::time_point::max(), true, true});
        }
        queue->delegated = false;
        if (entry.second.needs(*queue)) alert_monitor();
        changed_.notify_all();
      });
    }
  }
}

void TaggedTransfers::alert_monitor() {
  if (std::exchange(quiet_rounds_, 0) >= quick_rounds) alerted_.notify_one();
}

void TaggedTransfers::monitor() {
  Lock lock(mutex_);
  for (auto checked = Clock::now();;) {
    while (unmatched_from_any_ > 0 && poll_notices(lock)) delegate();
    delegate();
    if (Clock::now() >= checked + detail::Alarm::period) {
      check_peers(lock);
      checked = Clock::now();
    }
    quiet_rounds_ = unmatched_from_any_ > 0 ? 0 : std::min(quiet_rounds_ + 1, quick_rounds);
    if (drained_) return;
    alerted_.wait_for(lock, quiet_rounds_ < quick_rounds ? round_time : detail::Alarm::period);
  }
}

/// Finds the failures that no wait on a connection would: a third rank's death, the death of a peer
/// whose child has inherited its sockets, and a receive from any peer when all have left.
void TaggedTransfers::check_peers(Lock& lock) {
  if (unfinished_ == 0 || !failure_.empty()) return;
  const auto exhausted = [&](const auto& entry) {
    const StepQueue& notices = entry.second.notices_in;
    return !mesh_.connected(entry.first) && !notices.advancing() && !notices.arrived();
  };
  const bool deserted = unmatched_from_any_ > 0 && std::ranges::all_of(peers_, exhausted);
  lock.unlock();
  try {
    host_.check();
    if (deserted && mesh_.lost().empty()) fail("every other rank has left the group");
  } catch (const TransportError& error) {
    fail(error.what());
  }
  lock.lock();
}

/// Gloo's words for a broken connection name an address, and not what happened.
void TaggedTransfers::fail_for(int peer, const std::exception& error) {
  if (mesh_.connected(peer)) return fail(error.what());
  const std::vector<int> lost = mesh_.lost();
  fail(lost.empty() ? detail::concat("rank ", peer, " has left the group")
                    : detail::name_ranks(lost) + " died or aborted");
}

/// Aborts the group, which fails every step. Call it without the lock.
void TaggedTransfers::fail(std::string cause) {
  try {
    host_.check();
  } catch (const TransportError& earlier) {
    cause = earlier.what();
  }
  Lock lock(mutex_);
  if (failure_.empty()) failure_ = cause;
  cause = failure_;
  lock.unlock();
  communicators_.abort(cause);
  close(cause);
}

void TaggedTransfers::close(const std::string& cause) {
  Lock lock(mutex_);
  if (closed_.empty()) closed_ = cause;
  std::vector<TransferPtr> unmatched = matcher_.take_all_receives();
  // A group that is only closing waits for its verdicts, which the peers could not send afterwards.
  if (!failure_.empty())
    std::ranges::move(verdicts_.take_all_receives(), std::back_inserter(unmatched));
  for (const TransferPtr& receive : unmatched) --unmatched_from(receive->peer);
  lock.unlock();
  for (const TransferPtr& receive : unmatched) settle(receive, false, {});
}

void TaggedTransfers::stop_listening() { close("the group was destroyed"); }

bool TaggedTransfers::drain(Clock::time_point deadline) {
  const auto idle = [](auto& entry) {
    return std::ranges::none_of(entry.second.queues(), [&](const StepQueue* queue) {
      return entry.second.needs(*queue) || queue->advancing() || queue->delegated;
    });
  };
  const auto finished = [&] { return unfinished_ == 0 && std::ranges::all_of(peers_, idle); };
  Lock lock(mutex_);
  if (!changed_.wait_until(lock, deadline, finished)) return false;
  // Posted receives must not outlive the transports, and would keep the connections open.
  for (auto& [rank, peer] : peers_) peer.notices_in.clear();
  drained_ = true;
  alerted_.notify_one();
  lock.unlock();
  if (monitor_.joinable()) monitor_.join();
  return std::ranges::all_of(completers_, [&](auto& each) { return each.second.drain(deadline); });
}

}  // namespace qccl::pytorch
