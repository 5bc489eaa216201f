#pragma once

#include "contenders.hpp"
#include "memory.hpp"

namespace qccl::perf {

/// Measures and reports every case that the settings name. Returns the exit status.
int sweep(World& world, Connect connect, const Settings& settings,
          MakeMemory make_memory = host_memory);

}  // namespace qccl::perf
