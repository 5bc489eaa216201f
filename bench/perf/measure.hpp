#pragma once

#include <functional>
#include <span>
#include <vector>

#include "footprint.hpp"
#include "result.hpp"
#include "workload.hpp"

namespace qccl::perf {

/// What one rank uses for every case.
struct Rig {
  const Settings& settings;
  World& world;
  Memory& memory;
  Communicator& comm;
  const Contenders& contenders;
  Footprint& footprint;
};

/// Times and checks a case on all ranks. Returns a result for each format.
std::vector<Result> measure(const Rig& rig, const Case& what, const Dataset& data,
                            Reference& reference);

/// The verdict on one call, from each rank's inspection.
Verdict judge(std::span<const Inspection> by_rank);

}  // namespace qccl::perf
