#include "rig.hpp"

#include <exception>
#include <utility>

#include "qccl/cuda.hpp"

namespace qccl::conformance {
namespace {

using detail::cuda_stream;

/// Enough of a transport to set NCCL up: every rank posts a message for every other at once.
class Lockstep final : public Transport {
 public:
  explicit Lockstep(const World& world) : world_(world) {}

  int rank() const override { return world_.rank; }
  int size() const override { return world_.size; }
  TransportTraits traits() const override { return {.in_process = true}; }
  void abort() noexcept override {}

  std::unique_ptr<Flight> post(const Batch& batch) override {
    for (std::size_t i = 0; i < batch.sends.size(); ++i) {
      // In turn i, each rank says its message number i, which skips the rank itself.
      const Message& send = batch.sends[i];
      const auto said = world_.exchange({reinterpret_cast<const char*>(send.data), send.bytes});
      for (const Message& receive : batch.receives) {
        if (std::cmp_not_equal(rank() < receive.peer ? rank() : rank() - 1, i)) continue;
        said[receive.peer].copy(reinterpret_cast<char*>(receive.data), receive.bytes);
      }
    }
    return std::make_unique<Landed>();
  }

 private:
  struct Landed final : Flight {
    bool wait(const Wait& /*how*/) override { return true; }
    std::vector<int> pending() const override { return {}; }
  };

  const World& world_;
};

void take_gpu(World& world) {
  detail::current_device();
  int count = 0;
  must(cudaGetDeviceCount(&count));
  must(cudaSetDevice(world.rank % count));
  world.memory = std::make_shared<GpuMemory>();
}

}  // namespace

void must(cudaError_t status) { detail::check_cuda(status, "running a test"); }

std::shared_ptr<std::byte> GpuMemory::allocate(std::size_t bytes) {
  void* memory = nullptr;
  must(cudaMallocAsync(&memory, bytes, stream_.get()));
  return {static_cast<std::byte*>(memory),
          [this](std::byte* owned) { cudaFreeAsync(owned, stream_.get()); }};
}

void GpuMemory::upload(std::span<const std::byte> from, std::byte* to) {
  must(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyHostToDevice, stream_.get()));
  synchronize();
}

void GpuMemory::download(const std::byte* from, std::span<std::byte> to) {
  must(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, stream_.get()));
  synchronize();
}

void GpuMemory::synchronize() { must(cudaStreamSynchronize(stream_.get())); }

void enqueue_copy(const Tensor& from, const Tensor& to, Stream stream) {
  must(cudaMemcpyAsync(to.view().data(), from.view().data(), from.view().bytes(),
                       cudaMemcpyDeviceToDevice, cuda_stream(stream)));
}

Graph::Graph(Stream stream, const std::function<void()>& calls) {
  must(cudaStreamBeginCapture(cuda_stream(stream), cudaStreamCaptureModeGlobal));
  std::exception_ptr error;
  try {
    calls();
  } catch (...) {
    error = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(cuda_stream(stream), &captured);
  const std::unique_ptr<CUgraph_st, detail::Destroy<cudaGraphDestroy>> graph(captured);
  if (error) std::rethrow_exception(error);
  must(ended);
  cudaGraphExec_t exec = nullptr;
  must(cudaGraphInstantiate(&exec, captured, 0));
  exec_.reset(exec);
}

void Graph::launch(Stream stream) const { must(cudaGraphLaunch(exec_.get(), cuda_stream(stream))); }

std::optional<bool> names_nccl(std::string_view transport) {
  if (transport != "nccl" && transport != "local") return std::nullopt;
  return transport == "nccl";
}

void equip_with_cuda(World& world) {
  take_gpu(world);
  world.connect = [host = world.connect] { return with_cuda(host()); };
}

std::unique_ptr<Transport> connect_nccl(const World& world, const NcclConfig& config) {
  Communicator host(std::make_unique<Lockstep>(world));
  return nccl_transport(host, config);
}

void equip_with_nccl(World& world) {
  take_gpu(world);
  world.survives_refusal = world.own_exact_sums = false;
  world.connect = [&world] { return connect_nccl(world); };
}

}  // namespace qccl::conformance
