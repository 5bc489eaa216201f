// The suite on shared memory alone, between threads that meet over the local transport.

#include "harness/world.hpp"
#include "qccl/communicator.hpp"

int main(int argc, char** argv) {
  using namespace qccl::conformance;
  const auto run = [](const Case& each, int ranks) {
    return run_threads(each.body, ranks, [local = local_equipment()](World& world) {
      local(world);
      world.connect = [bootstrap = world.connect] { return qccl::shm_transport(bootstrap()); };
    });
  };
  return run_program({argv + 1, argv + argc}, {.run = run});
}
