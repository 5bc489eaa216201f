// The suite on Gloo, over loopback TCP between threads.

#include <gloo/rendezvous/hash_store.h>

#include "harness/world.hpp"
#include "qccl/gloo.hpp"

int main(int argc, char** argv) {
  using namespace qccl::conformance;
  std::shared_ptr<gloo::rendezvous::Store> store;
  const auto equip = [&store](World& world) {
    world.connect = [&] {
      if (world.rank == 0) store = std::make_shared<gloo::rendezvous::HashStore>();
      world.exchange("");
      return qccl::gloo_transport(store, world.rank, world.size,
                                  {.timeout = std::chrono::minutes(1)});
    };
  };
  const auto run = [&](const Case& each, int ranks) {
    return run_threads(each.body, ranks, equip);
  };
  return run_program({argv + 1, argv + argc}, {.run = run});
}
