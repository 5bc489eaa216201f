#include "contenders.hpp"

namespace qccl::perf {

const Connect connect_gloo = nullptr;

}  // namespace qccl::perf
