// GPU tensors over a host transport. A batch's sends are copied to pinned memory before it is
// posted, and its receives are copied from there once it has landed.

#include <algorithm>
#include <cstdint>
#include <list>
#include <string>
#include <utility>

#include "cuda/transport/gpu.hpp"
#include "qccl/cuda.hpp"
#include "support/arena.hpp"
#include "support/memory.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

constexpr std::size_t page = 4096;
/// The shortest pipeline's. A longer one has more batches in flight, and smaller ones.
constexpr std::size_t fewest_in_flight = 3;

/// Memory of the transport's, pinned. It has pages of its own, since CUDA pins whole ones.
std::shared_ptr<std::byte> allocate_registered(Transport& transport, std::size_t bytes,
                                               cudaStream_t copies) {
  bytes = round_up(bytes, page);
  auto memory = transport.allocate(bytes + page);
  std::byte* data = memory.get() + (page - reinterpret_cast<std::uintptr_t>(memory.get()) % page);
  check_cuda(cudaHostRegister(data, bytes, cudaHostRegisterDefault), "pinning staging memory");
  return {data, [memory = std::move(memory), copies](std::byte* pinned) {
            const IgnoreCaptures relaxed;
            cudaStreamSynchronize(copies);
            cudaHostUnregister(pinned);
          }};
}

class StagedEndpoint final : public CudaEndpoint {
 public:
  StagedEndpoint(CudaGpu& gpu, Transport& transport, std::size_t staging_bytes)
      : CudaEndpoint(gpu), transport_(transport), mirror_bytes_(staging_bytes / fewest_in_flight) {}

  /// Blocks until the batch's stream has reached it. By then every earlier copy from pinned memory
  /// is done too, since that stream has waited for them.
  std::unique_ptr<Flight> post(const Batch& batch) override {
    const DeviceScope scope(gpu_.device());
    const IgnoreCaptures relaxed;  // A worker must not spoil a capture on another stream.
    Mirror& mirror = idle_mirror();
    gpu_.fence(batch.stream).hold(copies_.get());
    lay_out(batch, mirror);
    for (std::size_t i = 0; i < batch.sends.size(); ++i) {
      if (!repeats(batch.sends, i)) copy(batch.sends[i], mirror.sends[i], cudaMemcpyDeviceToHost);
    }
    record(copied_.get(), copies_.get());
    check_cuda(cudaEventSynchronize(copied_.get()), "waiting for a chunk");
    return std::make_unique<StagedFlight>(*this, mirror, batch.stream);
  }

 private:
  /// A batch's copy on the host.
  struct Mirror {
    Arena memory;
    std::vector<Message> sends, receives;
    /// The receives, in GPU memory.
    std::vector<Message> homes;
    bool busy = false;
  };

  class StagedFlight final : public Flight {
   public:
    StagedFlight(StagedEndpoint& endpoint, Mirror& mirror, Stream stream)
        : endpoint_(endpoint),
          mirror_(mirror),
          stream_(stream),
          inner_(endpoint.transport_.post({mirror.sends, mirror.receives})) {
      mirror_.busy = true;
    }
    ~StagedFlight() override { mirror_.busy = false; }

    bool wait(const Wait& how) override {
      if (!inner_->wait(how)) return false;
      endpoint_.deliver(mirror_, stream_);
      return true;
    }
    std::vector<int> pending() const override { return inner_->pending(); }

   private:
    StagedEndpoint& endpoint_;
    Mirror& mirror_;
    Stream stream_;
    std::unique_ptr<Flight> inner_;
  };

  /// Whether a send is of the same bytes as the one before, as in a gather.
  static bool repeats(std::span<const Message> sends, std::size_t i) {
    return i > 0 && sends[i].data == sends[i - 1].data && sends[i].bytes == sends[i - 1].bytes;
  }

  Mirror& idle_mirror() {
    const auto idle = std::ranges::find(mirrors_, false, &Mirror::busy);
    if (idle != mirrors_.end()) return *idle;
    const auto allocate = [this](std::size_t bytes) {
      return allocate_registered(transport_, bytes, copies_.get());
    };
    return mirrors_.emplace_back(Mirror{Arena(allocate, mirror_bytes_)});
  }

  static void lay_out(const Batch& batch, Mirror& mirror) {
    const auto room = [](const Message& message) { return round_up(message.bytes, cache_line); };
    std::size_t bytes = 0;
    for (const Message& message : batch.receives) bytes += room(message);
    for (std::size_t i = 0; i < batch.sends.size(); ++i) {
      if (!repeats(batch.sends, i)) bytes += room(batch.sends[i]);
    }

    std::byte* next = mirror.memory.reserve(bytes);
    const auto place = [&](const Message& message) {
      return std::exchange(next, next + room(message));
    };
    mirror.homes.assign(batch.receives.begin(), batch.receives.end());
    mirror.receives = mirror.homes;
    mirror.sends.assign(batch.sends.begin(), batch.sends.end());
    for (Message& message : mirror.receives) message.data = place(message);
    for (std::size_t i = 0; i < batch.sends.size(); ++i) {
      mirror.sends[i].data =
          repeats(batch.sends, i) ? mirror.sends[i - 1].data : place(batch.sends[i]);
    }
  }

  void deliver(Mirror& mirror, Stream stream) {
    if (mirror.homes.empty()) return;
    const DeviceScope scope(gpu_.device());
    for (std::size_t i = 0; i < mirror.homes.size(); ++i) {
      copy(mirror.receives[i], mirror.homes[i], cudaMemcpyHostToDevice);
    }
    mirror.homes.clear();
    gpu_.fence(copies_.get()).hold(stream);
  }

  void copy(const Message& from, const Message& to, cudaMemcpyKind kind) const {
    check_cuda(cudaMemcpyAsync(to.data, from.data, from.bytes, kind, copies_.get()),
               "staging a chunk");
  }

  Transport& transport_;
  std::size_t mirror_bytes_;
  OwnedStream copies_ = make_stream();
  OwnedEvent copied_ = make_event();
  std::list<Mirror> mirrors_;
};

class StagedTransport final : public Transport, CudaGpu {
 public:
  /// `absence` says why there is no GPU, or is empty.
  StagedTransport(std::unique_ptr<Transport> host, int device, std::string absence)
      : CudaGpu(device), host_(std::move(host)), absence_(std::move(absence)) {}

  int rank() const override { return host_->rank(); }
  int size() const override { return host_->size(); }
  TransportTraits traits() const override { return host_->traits(); }
  std::shared_ptr<std::byte> allocate(std::size_t bytes) override { return host_->allocate(bytes); }
  std::unique_ptr<Flight> post(const Batch& batch) override { return host_->post(batch); }
  void abort() noexcept override { host_->abort(); }
  std::vector<int> lost() override { return host_->lost(); }
  bool progress() override { return host_->progress(); }
  Gpu* gpu() override { return this; }

 private:
  const char* obstacle(Stream stream) override {
    if (!absence_.empty()) return absence_.c_str();
    const DeviceScope scope(device());
    return Capture(stream) ? "the stream is being captured in a CUDA graph, which only the NCCL "
                             "transport allows"
                           : nullptr;
  }

  void check(const TensorView& view) const override {
    if (absence_.empty()) CudaGpu::check(view);
  }

  // Enough to hide the launches and the wait that each chunk costs.
  std::size_t chunk_bytes() const override { return std::size_t{1} << 20; }
  void configure(const Config& /*config*/) override {}
  StreamOrdered* stream_ordered() override { return nullptr; }

  std::unique_ptr<GpuEndpoint> open_endpoint(Transport& transport,
                                             std::size_t staging_bytes) override {
    const DeviceScope scope(device());
    return std::make_unique<StagedEndpoint>(static_cast<CudaGpu&>(*this), transport, staging_bytes);
  }

  std::unique_ptr<Transport> host_;
  std::string absence_;
};

}  // namespace
}  // namespace qccl::detail

std::unique_ptr<qccl::Transport> qccl::with_cuda(std::unique_ptr<Transport> host) {
  if (!host) detail::reject("with_cuda: the transport is null");
  if (host->gpu() != nullptr) return host;
  int device = 0;
  std::string absence;
  try {
    device = detail::current_device();
  } catch (const ArgumentError& error) {
    absence = error.what();
  }
  return std::make_unique<detail::StagedTransport>(std::move(host), device, std::move(absence));
}
