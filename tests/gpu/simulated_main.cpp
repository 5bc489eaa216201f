// The suite with GPU tensors on the simulator. The first argument is nccl or local.

#include <cstdio>

#include "simulated.hpp"

int main(int argc, char** argv) {
  using namespace qccl::conformance;
  const std::optional<bool> nccl = names_nccl(argc > 1 ? argv[1] : "");
  if (!nccl) {
    std::fputs("The first argument must be nccl or local.\n", stderr);
    return 2;
  }
  const auto run = [&](const Case& each, int ranks) { return simulate(each, ranks, *nccl); };
  return run_program({argv + 2, argv + argc}, {.run = run, .on_nccl = *nccl});
}
