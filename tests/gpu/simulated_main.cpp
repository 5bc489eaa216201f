// The suite with GPU tensors on the simulator. The first argument is nccl or local. After nccl,
// --nvlink makes NCCL report no peer's abort. After local, --shm lets the ranks share memory.

#include <cstdio>

#include "simulated.hpp"

int main(int argc, char** argv) {
  using namespace qccl::conformance;
  const std::optional<bool> nccl = names_nccl(argc > 1 ? argv[1] : "");
  if (!nccl) {
    std::fputs("The first argument must be nccl or local.\n", stderr);
    return 2;
  }
  std::span<char* const> arguments(argv + 2, argv + argc);
  Simulation how{.nccl = *nccl, .shared_memory = take_flag(arguments, "--shm")};
  if (take_flag(arguments, "--nvlink")) how.interconnect = qccl::simulator::Interconnect::nvlink;
  const auto run = [&](const Case& each, int ranks) { return simulate(each, ranks, how); };
  return run_program(arguments, {.run = run, .on_nccl = *nccl});
}
