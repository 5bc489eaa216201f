#pragma once

#include <cstdint>

namespace qccl::relay {

/// The process that holds this network namespace's TCP socket from `port` to `peer_port`, or that
/// listens on `port`. 0 if there is none.
int socket_owner(std::uint16_t port, std::uint16_t peer_port);

}  // namespace qccl::relay
