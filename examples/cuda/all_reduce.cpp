// Averages a gradient over this machine's GPUs, as int8 on NCCL. The ranks are threads here; with
// qccl::mpi_transport in place of the local one they would be processes.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <future>
#include <qccl/nccl.hpp>
#include <qccl/qccl.hpp>
#include <stdexcept>
#include <vector>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Returns the largest error of the mean.
float run_rank(std::unique_ptr<qccl::Transport> host_transport) {
  qccl::Communicator host{std::move(host_transport)};
  check(cudaSetDevice(host.rank()));

  std::vector<float> values(1 << 16);
  const auto wave = [](std::size_t i) { return std::sin(static_cast<float>(i)); };
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = wave(i) * float(host.rank() + 1);
  const std::size_t bytes = values.size() * sizeof(float);
  void* gradient = nullptr;
  cudaStream_t stream = nullptr;
  check(cudaMalloc(&gradient, bytes));
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaMemcpyAsync(gradient, values.data(), bytes, cudaMemcpyHostToDevice, stream));

  qccl::Communicator comm{qccl::nccl_transport(host)};
  const qccl::TensorView view(gradient, qccl::DType::float32, {std::ssize(values)}, {},
                              qccl::Device::cuda);
  // This only enqueues work on the stream.
  comm.all_reduce(view, {.op = qccl::Op::avg, .format = qccl::int8, .stream = stream});
  // This waits for it, and throws if ranks disagreed or a peer failed.
  comm.synchronize();

  check(cudaMemcpyAsync(values.data(), gradient, bytes, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaStreamDestroy(stream));
  check(cudaFree(gradient));
  float error = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    error = std::max(std::fabs(values[i] - wave(i) * float(host.size() + 1) / 2), error);
  }
  return error;
}

}  // namespace

int main() try {
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  std::vector<std::future<float>> threads;
  for (auto& transport : qccl::local_transports(gpus)) {
    threads.push_back(std::async(std::launch::async, run_rank, std::move(transport)));
  }
  // A value is quantized twice, each time within the format's bound of the mean's amplitude.
  const double bound = qccl::error_bound(qccl::int8) * (gpus + 1);
  bool within = true;
  for (auto& thread : threads) {
    const float error = thread.get();
    std::printf("largest error %.4f, bound %.4f\n", error, bound);
    within &= error <= bound;
  }
  return within ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
