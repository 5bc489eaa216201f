// The suite on real GPUs. The first argument is nccl, for a process a rank, or local, for GPU
// tensors between threads. Cases that would start after QCCL_TEST_SECONDS are skipped.

#include <cstdio>
#include <cstdlib>

#include "cuda/transport/nccl/sharing.hpp"
#include "processes.hpp"
#include "rig.hpp"

namespace qccl::conformance {
namespace {

/// What CTest takes for a skip.
constexpr int no_gpu = 77;

bool out_of_time() {
  static const auto start = Clock::now();
  const char* seconds = std::getenv("QCCL_TEST_SECONDS");  // NOLINT(concurrency-mt-unsafe)
  return seconds != nullptr &&
         Clock::now() - start > std::chrono::seconds(std::strtol(seconds, nullptr, 10));
}

/// Why there is no GPU, or an empty string.
std::string absence() {
  return attempt([] { detail::current_device(); }).message;
}

int skip(const std::string& why) {
  std::fprintf(stderr, "Nothing was tested: %s.\n", why.c_str());
  return no_gpu;
}

int run_on_nccl(World& world, std::span<char* const> arguments) {
  for (const std::string& why : world.exchange(absence())) {
    if (!why.empty()) return world.rank == 0 ? skip(why) : no_gpu;
  }
  int gpus = 0;
  must(cudaGetDeviceCount(&gpus));
  if (gpus < world.size) detail::pose_as_own_host(world.rank);
  equip_with_nccl(world);
  return run_program(
      arguments,
      {.run = [&](const Case& each, int) { return run_rank(each.body, world); },
       .prints = world.rank == 0,
       .on_nccl = true,
       .out_of_time = [&] { return !world.exchange(out_of_time() ? "yes" : "")[0].empty(); }});
}

int run_on_threads(std::span<char* const> arguments) {
  if (const std::string why = absence(); !why.empty()) return skip(why);
  const auto run = [](const Case& each, int ranks) {
    return run_threads(each.body, ranks, [local = local_equipment()](World& world) {
      local(world);
      equip_with_cuda(world);
    });
  };
  return run_program(arguments, {.run = run, .out_of_time = out_of_time});
}

}  // namespace
}  // namespace qccl::conformance

int main(int argc, char** argv) {
  using namespace qccl::conformance;
  const std::optional<bool> nccl = names_nccl(argc > 2 ? argv[1] : "");
  const long ranks = nccl ? std::strtol(argv[2], nullptr, 10) : 0;
  if (ranks < 1 || ranks > 8) {
    std::fputs("Arguments: nccl|local RANKS [TEXT...], with 1 to 8 ranks.\n", stderr);
    return 2;
  }
  const std::span arguments(argv + 2, argv + argc);
  if (!*nccl) return run_on_threads(arguments);
  return run_processes(static_cast<int>(ranks),
                       [&](World& world) { return run_on_nccl(world, arguments); });
}
