// On a GPU, the CUDA codec writes the CPU codec's bytes. Small enough for compute-sanitizer.

#include <cstdio>
#include <future>

#include "cuda/codec/codec.hpp"
#include "cuda/codec/runtime.hpp"
#include "cuda_codec/functions.hpp"
#include "qccl/cuda_functions.hpp"
#include "qccl/error.hpp"

namespace qccl::test {
namespace {

constexpr int skipped = 77;

void check(cudaError_t status) { detail::check_cuda(status, "testing"); }

/// Captures what the body enqueues on another thread, which has never used CUDA, and replays it.
void replay(cudaStream_t stream, const std::function<void()>& body) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  std::async(std::launch::async, body).get();
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&executable, graph, 0));
  check(cudaGraphLaunch(executable, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));
}

void expect_refusal(std::string_view reason, const std::function<void()>& call) {
  try {
    call();
  } catch (const ArgumentError& error) {
    if (std::string_view(error.what()).find(reason) != std::string_view::npos) return;
    throw;
  }
  throw std::runtime_error("no error said: " + std::string(reason));
}

void check_sides(detail::Codec& codec, int device) {
  const auto memory = codec.allocate(sizeof(float));
  const float value = 1;
  detail::check_side("x", memory.get(), Device::cuda, device);
  detail::check_side("x", &value, Device::cpu, device);
  expect_refusal("is on GPU", [&] { detail::check_side("x", memory.get(), Device::cpu, device); });
  expect_refusal("expected GPU",
                 [&] { detail::check_side("x", memory.get(), Device::cuda, device + 1); });
  expect_refusal("in host memory",
                 [&] { cuda::quantize({&value, {1}, {}, Device::cuda}, {}, nullptr); });
  expect_refusal("no GPU 1000", [] { detail::cuda_codec(1000); });
}

Functions functions_on(Stream stream) {
  const auto bind = [stream](auto function) {
    return [=](const auto&... arguments) { return function(arguments..., stream); };
  };
  return {bind(cuda::quantize),   bind(cuda::calibrate), bind(cuda::quantize_into),
          bind(cuda::dequantize), bind(cuda::pack),      bind(cuda::unpack)};
}

/// Returns how many checks failed.
int run(int device) {
  const auto codec = detail::cuda_codec(device);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const Subject eager{*codec, stream};
  const Subject captured{*codec, stream, [&](const auto& body) { replay(stream, body); }};

  int failures = 0;
  Dice dice(1);
  const auto report = [&](const std::string& name, const std::function<void()>& body) {
    try {
      body();
      std::printf("ok    %s\n", name.c_str());
    } catch (const std::exception& error) {
      std::printf("FAIL  %s: %s\n", name.c_str(), error.what());
      ++failures;
    }
  };
  for (const Comparison& comparison : comparisons) {
    report(comparison.name, [&] { comparison.run(eager, dice); });
  }
  report("the public functions", [&] { compare_functions(eager, functions_on(stream), dice); });
  report("pointers on the wrong side", [&] { check_sides(*codec, device); });
  for (const Comparison& comparison : comparisons) {
    report(comparison.name + std::string(", in graphs"), [&] { comparison.run(captured, dice); });
  }
  check(cudaStreamDestroy(stream));
  return failures;
}

}  // namespace
}  // namespace qccl::test

int main() {
  int device = 0;
  try {
    device = qccl::detail::current_device();
  } catch (const qccl::ArgumentError& error) {
    std::printf("SKIPPED: %s\n", error.what());
    return qccl::test::skipped;
  }
  try {
    return qccl::test::run(device) == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::printf("FAIL  %s\n", error.what());
    return 1;
  }
}
