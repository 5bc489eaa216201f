#include "contenders.hpp"

namespace qccl::perf {

const Connect connect_nccl = nullptr;

}  // namespace qccl::perf
