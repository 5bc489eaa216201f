#include "contenders.hpp"

namespace qccl::perf {

int (*const run_mpi)(bool, const RankMain&) = nullptr;
const Connect connect_mpi = nullptr;

}  // namespace qccl::perf
