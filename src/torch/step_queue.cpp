#include "torch/step_queue.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace qccl::pytorch {
namespace {

/// Gloo's work for each message grows with the number that are posted.
constexpr std::size_t most_started = 16;

}  // namespace

StepQueue::StepQueue(Link& link, int peer, bool sends, int tag, OnError on_error)
    : link_(link), peer_(peer), sends_(sends), tag_(tag), on_error_(std::move(on_error)) {}

bool StepQueue::Entry::arrived() const {
  return step.visible && step.message &&
         std::atomic_ref(step.message->front()).load() != std::byte{};
}

void StepQueue::push(Step step) {
  entries_.push_back({std::move(step)});
  start_more();
}

void StepQueue::start_more() {
  for (; started_ < std::min(size(), most_started); ++started_) {
    Entry& entry = entries_[started_];
    if (!entry.step.message) continue;
    try {
      entry.transfer = link_.start(sends_, peer_, tag_, *entry.step.message);
    } catch (const TransportError&) {
      entry.error = std::current_exception();
    }
  }
}

void StepQueue::advance(Lock& lock, Clock::time_point deadline, bool spins) {
  Entry& entry = entries_.front();
  advancing_ = true;
  lock.unlock();
  bool finished = true, succeeded = true;
  try {
    finished = await(entry, deadline, spins);
  } catch (const TransportError& error) {
    on_error_(peer_, error);
    succeeded = false;
  }
  if (finished) conclude(entry, succeeded);
  lock.lock();
  advancing_ = false;
  if (!finished) return;
  entries_.pop_front();
  --started_;
  last_progress_ = Clock::now();
  start_more();
}

bool StepQueue::await(Entry& entry, Clock::time_point deadline, bool spins) {
  link_.check_open();
  if (entry.error) std::rethrow_exception(entry.error);
  if (!entry.step.message) return true;
  if (spins && entry.step.visible) {
    const auto enough = std::min(deadline, Clock::now() + spin_time);
    while (!entry.arrived() && Clock::now() < enough) std::this_thread::yield();
  }
  if (!link_.wait(entry.transfer, deadline)) link_.check(entry.transfer);
  return entry.transfer.done;
}

/// It lets go of the step's tensors too, as that may need Python's lock and so must not hold ours.
void StepQueue::conclude(Entry& entry, bool succeeded) {
  entry.transfer = {};
  try {
    if (entry.step.then) entry.step.then(succeeded);
  } catch (const std::exception& error) {
    on_error_(peer_, error);
  }
  entry.step.then = nullptr;
  entry.step.owner.reset();
}

void StepQueue::clear() {
  entries_.clear();
  started_ = 0;
}

}  // namespace qccl::pytorch
