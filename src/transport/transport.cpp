#include "qccl/transport.hpp"

#include "support/memory.hpp"

namespace qccl {

std::shared_ptr<std::byte> Transport::allocate(std::size_t bytes) {
  return detail::allocate_host(bytes);
}

}  // namespace qccl
