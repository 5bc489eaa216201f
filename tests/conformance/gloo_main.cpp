// The suite on Gloo, over loopback TCP between threads. A first argument of --mixed has pairs of
// ranks share memory.

#include <gloo/rendezvous/hash_store.h>

#include "harness/world.hpp"
#include "qccl/gloo.hpp"

int main(int argc, char** argv) {
  using namespace qccl::conformance;
  std::shared_ptr<gloo::rendezvous::Store> store;
  std::span<char* const> arguments(argv + 1, argv + argc);
  const bool mixed = take_flag(arguments, "--mixed");
  const auto equip = [&](World& world) {
    if (mixed) world.shared_host = paired_host(world.rank);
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
  return run_program(arguments, {.run = run});
}
