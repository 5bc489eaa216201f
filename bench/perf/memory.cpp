#include "memory.hpp"

#include <cstring>

#include "refuse.hpp"
#include "support/memory.hpp"

namespace qccl::perf {
namespace {

class HostMemory final : public Memory {
 public:
  Device device() const override { return Device::cpu; }
  Stream stream() const override { return nullptr; }
  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    return detail::allocate_host(bytes);
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void synchronize() override {}
};

}  // namespace

std::unique_ptr<Memory> make_memory(const std::string& device) {
  if (device == "cpu") return std::make_unique<HostMemory>();
  refuse("{} device '{}'; this build has cpu", device == "cuda" ? "unavailable" : "unknown",
         device);
}

}  // namespace qccl::perf
