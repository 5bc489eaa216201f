#include "engine/shared_transport.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace qccl::detail {
namespace {

constexpr std::chrono::milliseconds watch_interval{100};
/// The time that a call gets to finish, or to reach its verdict, if it needs no more of a lost
/// peer.
constexpr std::chrono::milliseconds reprieve{250};

}  // namespace

SharedTransport::~SharedTransport() {
  if (transport_ && std::uncaught_exceptions() > exceptions_ && !refused) transport_->abort();
}

int SharedTransport::claim_channels() {
  const int first = next_channel_.fetch_add(channels_per_communicator);
  if (first + channels_per_communicator > traits_.channels) {
    next_channel_ = traits_.channels;
    reject("a transport serves at most ", traits_.channels / channels_per_communicator,
           " communicators in its lifetime");
  }
  return first;
}

void SharedTransport::fail(const std::string& reason) {
  std::call_once(first_failure_, [&] {
    reason_ = reason;
    failed_ = true;
  });
  transport_->abort();
}

void SharedTransport::check() const {
  if (failed_) throw TransportError("the communicator is closed after a failure (" + reason_ + ")");
}

void SharedTransport::watch(Clock::time_point now) {
  check();
  if (now < next_watch_.load(std::memory_order_relaxed)) return;
  const std::lock_guard lock(watch_mutex_);
  if (now < next_watch_.load()) return;
  // These are the first to be lost, so the likeliest cause. By now others have aborted in turn.
  if (!lost_.empty()) throw TransportError(name_ranks(lost_) + " died or aborted");
  lost_ = transport_->lost();
  next_watch_ = now + (lost_.empty() ? watch_interval : reprieve);
}

}  // namespace qccl::detail
