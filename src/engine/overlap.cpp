#include "engine/overlap.hpp"

#include <algorithm>
#include <utility>

namespace qccl::detail {

struct Overlap::Suspend : std::suspend_always {
  void await_suspend(std::coroutine_handle<> call) const {
    queue->push_back({call, flight, pipeline});
  }

  std::deque<Suspended>* queue;
  Flight* flight;
  Pipeline* pipeline;
};

Task Overlap::land(CallContext& context, Flight& flight) {
  if (!error_) co_await Suspend{{}, &exchanges_, &flight, nullptr};
  rethrow(context);
}

Task Overlap::run(CallContext& context, Pipeline& pipeline) {
  if (!error_) co_await Suspend{{}, &planned_, nullptr, &pipeline};
  rethrow(context);
}

/// The oldest call gets the error, and the others hear that it has closed the transport.
void Overlap::rethrow(const CallContext& context) const {
  if (!error_) return;
  if (&context != failed_) context.team.shared().check();
  std::rethrow_exception(error_);
}

/// Sets `next` to the call that can go on.
Task Overlap::wait(CallContext& oldest, std::coroutine_handle<>& next) {
  if (!exchanges_.empty()) {
    co_await oldest.wait_for(*exchanges_.front().flight);
    next = exchanges_.front().call;
    exchanges_.pop_front();
    co_return;
  }
  if (!window_) {
    running_ = std::exchange(planned_, {});
    pipelines_.resize(running_.size());
    std::ranges::transform(running_, pipelines_.begin(), &Suspended::pipeline);
    window_.emplace(pipelines_);
  }
  co_await window_->advance(oldest);
  next = std::exchange(running_[window_->latest()].call, {});
  if (window_->done()) window_.reset();
}

Task Overlap::step(CallContext& oldest) {
  std::coroutine_handle<> next;
  try {
    co_await wait(oldest, next);
  } catch (...) {
    error_ = std::current_exception();
    failed_ = &oldest;
  }
  if (!error_) {
    next.resume();
    co_return;
  }
  window_.reset();  // Its batches must go before the calls give up their memory.
  for (std::deque<Suspended>* queue : {&running_, &planned_, &exchanges_}) {
    for (const Suspended& each : std::exchange(*queue, {})) {
      if (each.call) each.call.resume();
    }
  }
}

}  // namespace qccl::detail
