#include "memory.hpp"

namespace qccl::perf {

const MakeMemory cuda_memory = nullptr;

}  // namespace qccl::perf
