#include "link.hpp"

namespace qccl::perf {

Link connect_local(World& world, const Settings& /*settings*/) {
  std::vector<std::unique_ptr<Transport>> transports;
  if (world.rank() == 0) transports = local_transports(world.size());
  // The ranks are threads, so they can take their transports out of rank 0's vector.
  Link link{std::move(world.gather(transports.data())[0][world.rank()])};
  world.barrier();
  return link;
}

}  // namespace qccl::perf
