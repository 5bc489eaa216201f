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
  std::unique_ptr<Transport> serve(std::unique_ptr<Transport> transport) override {
    return transport;
  }
  std::function<void()> capture(const std::function<void()>& /*calls*/) override {
    refuse("only CUDA work can be captured");
  }
};

}  // namespace

std::unique_ptr<Memory> host_memory(World& /*world*/) { return std::make_unique<HostMemory>(); }

}  // namespace qccl::perf
