// The suite on the local transport.

#include "harness/world.hpp"

int main(int argc, char** argv) {
  using namespace qccl::conformance;
  const auto run = [](const Case& each, int ranks) {
    return run_threads(each.body, ranks, local_equipment());
  };
  return run_program({argv + 1, argv + argc}, {.run = run});
}
