#pragma once

#include <functional>

#include "harness/world.hpp"

namespace qccl::conformance {

/// Runs `rank_main` in a new process for each rank, whose World has its rank, size and exchange.
/// Returns the worst exit status. The caller must not have used CUDA, which a child cannot inherit.
int run_processes(int ranks, const std::function<int(World&)>& rank_main);

}  // namespace qccl::conformance
