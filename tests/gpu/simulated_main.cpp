// The suite with GPU tensors on the simulator. The first argument is nccl or local, and --shm
// after local lets the ranks talk through shared memory.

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
  const bool shm = take_flag(arguments, "--shm");
  const auto run = [&](const Case& each, int ranks) {
    return simulate(each, ranks, *nccl, {}, shm);
  };
  return run_program(arguments, {.run = run, .on_nccl = *nccl});
}
