#include "harness/probe.hpp"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <stdexcept>

#include "qccl/error.hpp"

namespace qccl::conformance {
namespace {

class Watched final : public Transport {
 public:
  Watched(std::unique_ptr<Transport> inner, std::shared_ptr<Probe> probe, bool rendezvous)
      : inner_(std::move(inner)), probe_(std::move(probe)), traits_(inner_->traits()) {
    traits_.rendezvous |= rendezvous && traits_.in_process;
  }

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  TransportTraits traits() const override { return traits_; }
  void abort() noexcept override { inner_->abort(); }
  std::vector<int> lost() override { return inner_->lost(); }
  bool progress() override { return inner_->progress(); }
  detail::Gpu* gpu() override { return inner_->gpu(); }

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    auto memory = inner_->allocate(bytes);
    ++probe_->allocations;
    probe_->peak_bytes = std::max<std::size_t>(probe_->peak_bytes, probe_->held_bytes += bytes);
    return {memory.get(),
            [memory, bytes, probe = probe_](std::byte*) { probe->held_bytes -= bytes; }};
  }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    for (const Message& message : batch.receives) validate(message);
    for (const Message& message : batch.sends) {
      validate(message);
      probe_->sent_bytes += message.bytes;
    }
    if (probe_->sent_bytes > probe_->dies_after_bytes) {
      abort();
      throw TransportError("this rank died on purpose");
    }
    return inner_->post(batch);
  }

 private:
  void validate(const Message& message) const {
    if (message.bytes == 0 || message.bytes > std::size_t{1} << 30 || message.peer == rank() ||
        message.peer < 0 || message.peer >= size() || message.channel < 0 ||
        message.channel >= max_channels) {
      throw std::logic_error(concat("rank ", rank(), " posted ", message.bytes, " bytes for peer ",
                                    message.peer, " on channel ", message.channel));
    }
  }

  std::unique_ptr<Transport> inner_;
  std::shared_ptr<Probe> probe_;
  TransportTraits traits_;
};

std::atomic<std::size_t> large_allocations;

void* allocate_counted(std::size_t bytes, std::size_t alignment) {
  if (bytes >= std::size_t{16} << 10) ++large_allocations;
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(alignment, alignof(std::max_align_t)), bytes) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

}  // namespace

Probed connect_probed(Context& ctx, Config config, bool rendezvous) {
  config.shared_memory = false;  // It would go around the probe.
  std::unique_ptr<Transport> transport = ctx.transport();
  // A speed that was measured on a busy machine would change the routes, and so the bytes.
  if (!transport->traits().in_process && config.link_speed == 0) config.link_speed = 10e9;
  auto probe = std::make_shared<Probe>();
  return {ctx.connect(config, std::make_unique<Watched>(std::move(transport), probe, rendezvous)),
          probe};
}

std::size_t large_heap_allocations() { return large_allocations; }

}  // namespace qccl::conformance

// Sanitizers replace every form of these, so one that is left out would not pair with the rest.
// NOLINTBEGIN(cppcoreguidelines-no-malloc)
void* operator new(std::size_t bytes) { return qccl::conformance::allocate_counted(bytes, 1); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return qccl::conformance::allocate_counted(bytes, static_cast<std::size_t>(alignment));
}
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }
// NOLINTEND(cppcoreguidelines-no-malloc)
