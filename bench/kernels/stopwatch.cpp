#include "stopwatch.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "cuda/codec/runtime.hpp"
#include "support/memory.hpp"

namespace qccl::bench {
namespace {

// compiled_peer.py times its kernels with the same figures.
constexpr std::size_t rotated_bytes = std::size_t{1} << 30;
constexpr std::size_t least_copies = 2;
constexpr std::size_t replays = 9;

void check(cudaError_t status) { detail::check_cuda(status, "timing"); }

/// Owns the handle that `create` makes.
template <class T, class Create>
std::shared_ptr<T> own(const Create& create, cudaError_t (*destroy)(T*)) {
  T* handle = nullptr;
  check(create(&handle));
  return {handle, destroy};
}

auto make_event() {
  return own([](cudaEvent_t* event) { return cudaEventCreate(event); }, cudaEventDestroy);
}

double median_seconds(cudaStream_t stream, const std::function<void()>& enqueue) {
  const auto start = make_event();
  const auto stop = make_event();
  std::array<float, replays> milliseconds{};
  for (float& time : milliseconds) {
    enqueue();  // Keeps the GPU busy while the host enqueues the round that is timed.
    check(cudaEventRecord(start.get(), stream));
    enqueue();
    check(cudaEventRecord(stop.get(), stream));
    check(cudaEventSynchronize(stop.get()));
    check(cudaEventElapsedTime(&time, start.get(), stop.get()));
  }
  std::ranges::sort(milliseconds);
  return milliseconds[replays / 2] * 1e-3;
}

}  // namespace

Stopwatch::Stopwatch(detail::Codec& codec)
    : codec_(codec), stream_(own(cudaStreamCreate, cudaStreamDestroy)) {}

double Stopwatch::seconds(std::span<const std::size_t> sizes,
                          const std::function<void(Buffers)>& prepare,
                          const std::function<void(Buffers)>& work) const {
  std::vector<std::size_t> offsets{0};
  for (const std::size_t size : sizes)
    offsets.push_back(offsets.back() + detail::round_up(size, 512));
  const std::size_t stride = offsets.back();
  const std::size_t copies = std::max(least_copies, rotated_bytes / stride);
  const auto memory = codec_.allocate(copies * stride);
  const auto buffers_of = [&](std::size_t copy) {
    std::vector<std::byte*> buffers;
    for (std::size_t i = 0; i < sizes.size(); ++i)
      buffers.push_back(memory.get() + copy * stride + offsets[i]);
    return buffers;
  };
  prepare(buffers_of(0));
  for (std::size_t copy = 1; copy < copies; ++copy) {
    codec_.copy(memory.get(), memory.get() + copy * stride, stride, launch());
  }

  const auto rotate = [&] {
    for (std::size_t copy = 0; copy < copies; ++copy) work(buffers_of(copy));
  };
  cudaStream_t stream = stream_.get();
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  rotate();
  const auto graph =
      own([&](cudaGraph_t* made) { return cudaStreamEndCapture(stream, made); }, cudaGraphDestroy);
  const auto replay =
      own([&](cudaGraphExec_t* made) { return cudaGraphInstantiate(made, graph.get(), 0); },
          cudaGraphExecDestroy);

  // A copy may be faster outside a graph, and the yardstick must not be slow.
  return std::min(median_seconds(stream, [&] { check(cudaGraphLaunch(replay.get(), stream)); }),
                  median_seconds(stream, rotate)) /
         static_cast<double>(copies);
}

}  // namespace qccl::bench
