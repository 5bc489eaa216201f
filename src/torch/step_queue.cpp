#include "torch/step_queue.hpp"

#include <algorithm>
#include <utility>

namespace qccl::pytorch {
namespace {

/// Gloo's work for each message grows with the number that are posted.
constexpr std::size_t most_started = 64;

}  // namespace

StepQueue::StepQueue(Mesh& mesh, std::unique_ptr<Channel> channel, OnError on_error)
    : mesh_(mesh), channel_(std::move(channel)), on_error_(std::move(on_error)) {}

bool StepQueue::arrived() const {
  return !empty() && !advancing_ && entries_.front().operation &&
         entries_.front().operation->arrived();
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
      entry.operation = channel_->start(*entry.step.message);
    } catch (const TransportError&) {
      entry.error = std::current_exception();
    }
  }
}

void StepQueue::advance(Lock& lock, const Wait& how) {
  Entry& entry = entries_.front();
  advancing_ = true;
  lock.unlock();
  bool finished = true, succeeded = true;
  try {
    finished = await(entry, how);
  } catch (const TransportError& error) {
    on_error_(error);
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

bool StepQueue::await(Entry& entry, const Wait& how) {
  mesh_.check_open();
  if (entry.error) std::rethrow_exception(entry.error);
  return !entry.operation || entry.operation->wait(how);
}

/// It lets go of the step's tensors too, as that may need Python's lock and so must not hold ours.
void StepQueue::conclude(Entry& entry, bool succeeded) {
  entry.operation.reset();
  try {
    if (entry.step.then) entry.step.then(succeeded);
  } catch (const std::exception& error) {
    on_error_(error);
  }
  entry.step.then = nullptr;
  entry.step.owner.reset();
}

void StepQueue::clear() {
  entries_.clear();
  started_ = 0;
}

}  // namespace qccl::pytorch
