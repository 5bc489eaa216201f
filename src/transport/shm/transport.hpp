#pragma once

#include <memory>

#include "qccl/transport.hpp"
#include "transport/shm/host.hpp"

namespace qccl::detail::shm {

/// A transport that reaches the ranks of `host` through shared memory. Other ranks, and all batches
/// in GPU memory, are left to `inner`.
std::unique_ptr<Transport> wrap(std::unique_ptr<Transport> inner, std::unique_ptr<Host> host);

}  // namespace qccl::detail::shm
