#pragma once

#include "link.hpp"

namespace qccl::perf {

/// Measures and reports every case that the settings name. Returns the exit status.
int sweep(World& world, Connect connect, const Settings& settings);

}  // namespace qccl::perf
