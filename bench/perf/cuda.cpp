// Tensors on a GPU.

#include "qccl/cuda.hpp"

#include <algorithm>

#include "cuda/codec/codec.hpp"
#include "cuda/transport/stream.hpp"
#include "memory.hpp"

namespace qccl::perf {
namespace {

using detail::check_cuda;

class CudaMemory final : public Memory {
 public:
  Device device() const override { return Device::cuda; }
  Stream stream() const override { return stream_.get(); }
  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    return codec_->allocate(bytes);
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    codec_->copy(static_cast<const std::byte*>(from), static_cast<std::byte*>(to), bytes,
                 {stream()});
    synchronize();
  }

  void synchronize() override { codec_->synchronize(stream()); }

  std::unique_ptr<Transport> serve(std::unique_ptr<Transport> transport) override {
    return with_cuda(std::move(transport));
  }

  std::function<void()> capture(const std::function<void()>& calls) override {
    check_cuda(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal),
               "starting a capture");
    calls();
    cudaGraph_t graph = nullptr;
    check_cuda(cudaStreamEndCapture(stream_.get(), &graph), "ending a capture");
    cudaGraphExec_t made = nullptr;
    check_cuda(cudaGraphInstantiate(&made, graph, 0), "instantiating a graph");
    cudaGraphDestroy(graph);
    return [this, exec = std::shared_ptr<CUgraphExec_st>(made, cudaGraphExecDestroy)] {
      check_cuda(cudaGraphLaunch(exec.get(), stream_.get()), "launching a graph");
    };
  }

 private:
  std::shared_ptr<detail::Codec> codec_ = detail::cuda_codec(detail::current_device());
  detail::OwnedStream stream_ = detail::make_stream();
};

std::unique_ptr<Memory> make(World& world) {
  const std::vector<int> local = world.neighbours();
  const auto place = static_cast<int>(std::ranges::find(local, world.rank()) - local.begin());
  std::unique_ptr<Memory> memory;
  world.together([&] {
    detail::current_device();
    int gpus = 0;
    check_cuda(cudaGetDeviceCount(&gpus), "counting GPUs");
    check_cuda(cudaSetDevice(place % gpus), "selecting a GPU");
    memory = std::make_unique<CudaMemory>();
  });
  return memory;
}

}  // namespace

const MakeMemory cuda_memory = make;

}  // namespace qccl::perf
