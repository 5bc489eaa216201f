#include "engine/fabric.hpp"

#include "support/text.hpp"

namespace qccl::detail {

int Fabric::claim_channels() {
  const int first = next_channel_.fetch_add(channels_per_communicator);
  if (first + channels_per_communicator > max_channels) {
    next_channel_ = max_channels;
    reject("a transport serves at most ", max_channels / channels_per_communicator,
           " communicators in its lifetime");
  }
  return first;
}

void Fabric::fail(const std::string& reason) {
  std::call_once(first_failure_, [&] {
    reason_ = reason;
    failed_ = true;
    transport_->abort();
  });
}

void Fabric::check() const {
  if (failed_) throw TransportError("the communicator is closed after a failure (" + reason_ + ")");
}

}  // namespace qccl::detail
