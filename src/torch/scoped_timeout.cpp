#include "torch/scoped_timeout.hpp"

#include <algorithm>
#include <utility>

#include "support/messages.hpp"
#include "support/text.hpp"
#include "torch/interruptible.hpp"

namespace qccl::pytorch {
namespace {

thread_local ScopedTimeout* innermost = nullptr;
thread_local int interrupted_waits = 0;

}  // namespace

ScopedTimeout::ScopedTimeout(std::chrono::milliseconds timeout, const std::atomic<int>* overdue)
    : timeout_(std::min(timeout, longest)),
      overdue_(overdue),
      outer_(std::exchange(innermost, this)) {}

ScopedTimeout::~ScopedTimeout() { innermost = outer_; }

bool ScopedTimeout::interrupted() { return interrupted_waits > 0; }

Config ScopedTimeout::applied_to(Config config) {
  config.timeout = longest;
  config.while_waiting = while_waiting;
  return config;
}

void ScopedTimeout::while_waiting(const Flight& flight, Clock::duration waited) {
  if (innermost == nullptr) return;
  const bool counts = innermost->overdue_ == nullptr || *innermost->overdue_ != 0;
  if (counts && waited >= innermost->timeout_) innermost->time_out(flight.pending());
  innermost->check_signals();
}

void ScopedTimeout::check_signals() {
  // A handler's own calls are not bound by this one's timeout.
  ScopedTimeout* const outer = std::exchange(innermost, nullptr);
  ++interrupted_waits;
  interruption_ = Interruptible::run_handlers();
  --interrupted_waits;
  innermost = outer;
  if (interruption_) throw TransportError("a signal interrupted it");
}

void ScopedTimeout::time_out(std::span<const int> silent_ranks) const {
  const std::string names = silent_ranks.empty() ? "its peers" : detail::name_ranks(silent_ranks);
  throw TimeoutError(
      detail::concat("timed out after ", timeout_.count(), " ms waiting for ", names));
}

}  // namespace qccl::pytorch
