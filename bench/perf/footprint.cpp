#include "footprint.hpp"

#include <algorithm>
#include <fstream>
#include <string>

namespace qccl::perf {
namespace {

std::int64_t status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stoll(line.substr(field.size())) * 1024;
  }
  return 0;
}

void reset_peak() { std::ofstream("/proc/self/clear_refs") << "5"; }

}  // namespace

std::size_t Footprint::during(World& world, const std::function<void()>& step) {
  // Ranks may be threads of one process, so none works while another takes a reading.
  world.barrier();
  reset_peak();
  const std::int64_t before = status_bytes("VmRSS:");
  world.barrier();
  step();
  world.barrier();
  const std::int64_t peak = kept_ + status_bytes("VmHWM:") - before;
  kept_ += status_bytes("VmRSS:") - before;
  return std::max<std::int64_t>(0, std::ranges::max(world.gather(peak)));
}

}  // namespace qccl::perf
