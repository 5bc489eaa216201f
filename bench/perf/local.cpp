#include "contenders.hpp"

namespace qccl::perf {

Contenders connect_local(World& world, const Settings& /*settings*/) {
  std::vector<std::unique_ptr<Transport>> transports;
  if (world.rank() == 0) transports = local_transports(world.size());
  // The ranks are threads, so they can take their transports out of rank 0's vector.
  Contenders contenders{std::move(world.gather(transports.data())[0][world.rank()])};
  world.barrier();
  return contenders;
}

}  // namespace qccl::perf
