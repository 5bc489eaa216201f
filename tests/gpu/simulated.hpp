#pragma once

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <optional>

#include "rig.hpp"
#include "simulator/simulator.hpp"

namespace qccl::conformance {

struct Simulation {
  bool nccl = false;
  simulator::Interconnect interconnect = simulator::Interconnect::network;
  bool shared_memory = false;
  std::optional<simulator::WaitSite> dropped;
};

/// Runs a case on the simulator, whose faults fail it too. QCCL_TEST_SEED changes the order of
/// work.
inline Verdict simulate(const Case& each, int ranks, const Simulation& how) {
  const char* seed = std::getenv("QCCL_TEST_SEED");  // NOLINT(concurrency-mt-unsafe)
  simulator::reset(static_cast<std::uint32_t>(std::hash<std::string>()(
                       concat(each.name, ranks, seed != nullptr ? seed : ""))),
                   how.interconnect);
  if (how.dropped) simulator::drop(*how.dropped);
  count_stalls = simulator::stalls;
  count_allocated = simulator::allocated;
  const Equip local = local_equipment();
  const Verdict verdict = run_threads(each.body, ranks, [&](World& world) {
    if (how.nccl) return equip_with_nccl(world);
    local(world);
    if (how.shared_memory) world.shared_host = "here";
    equip_with_cuda(world);
  });
  return verdict + simulator::faults();
}

}  // namespace qccl::conformance
