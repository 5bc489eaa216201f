#pragma once

#include <memory>

#include "engine/engine.hpp"
#include "qccl/communicator.hpp"

namespace qccl::detail {

/// Introduces the ranks of a transport to each other, and makes the engine of their communicator.
std::unique_ptr<Engine> connect(std::unique_ptr<Transport> transport, const Config& config);

}  // namespace qccl::detail
