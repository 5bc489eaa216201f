// The real CUDA runtime in a process that sees no GPU.

#include <future>
#include <vector>

#include "qccl/cuda.hpp"
#include "qccl/nccl.hpp"
#include "qccl/qccl.hpp"
#include "support/catch.hpp"

namespace {

/// The message of the ArgumentError that `call` throws.
std::string refusal(const std::function<void()>& call) {
  try {
    call();
  } catch (const qccl::ArgumentError& error) {
    return error.what();
  }
  return "no error";
}

struct Seen {
  std::vector<std::string> refusals;
  std::vector<float> sum;
};

Seen run_rank(std::unique_ptr<qccl::Transport> host) {
  qccl::Communicator comm(qccl::with_cuda(std::move(host)));
  std::vector<float> data(4, 1);
  const qccl::TensorView view(data.data(), {4}, {},
                              comm.rank() == 1 ? qccl::Device::cuda : qccl::Device::cpu);
  Seen seen{{refusal([&] { comm.all_reduce(view); }),
             refusal([&] { comm.all_reduce_async(view).wait(); }),
             refusal([&] { qccl::nccl_transport(comm); })}};
  comm.all_reduce(data);
  seen.sum = data;
  return seen;
}

}  // namespace

TEST_CASE("without a GPU, a GPU call is refused on all ranks and host tensors are served") {
  std::vector<std::future<Seen>> ranks;
  for (auto& transport : qccl::local_transports(2)) {
    ranks.push_back(std::async(std::launch::async, run_rank, std::move(transport)));
  }
  for (auto& rank : ranks) {
    const Seen seen = rank.get();
    for (const std::string& message : seen.refusals) {
      INFO(message);
      CHECK(message.find("needs an NVIDIA GPU") != std::string::npos);
    }
    CHECK(seen.sum == std::vector<float>(4, 2));
  }
  CHECK_THROWS_AS(qccl::with_cuda(nullptr), qccl::ArgumentError);
}
