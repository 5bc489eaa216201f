// Ranks on this machine, as threads or as child processes, that meet in shared memory.

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <set>
#include <span>
#include <system_error>
#include <thread>

#include "world.hpp"

namespace qccl::perf {
namespace {

// Only its own rank writes a seat.
struct alignas(64) Seat {
  std::atomic<std::uint64_t> barriers = 0;
  std::size_t length = 0;
  std::array<char, World::max_message> message{};
};

class SharedWorld final : public World {
 public:
  SharedWorld(std::span<Seat> seats, int rank) : seats_(seats), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(seats_.size()); }

  // Polling lets the ranks leave together, which waking them one by one would not.
  void barrier() override {
    const std::uint64_t reached = ++seats_[rank_].barriers;
    for (const Seat& seat : seats_) {
      while (seat.barriers < reached) std::this_thread::yield();
    }
  }

  std::vector<std::string> exchange(std::string_view message) override {
    seats_[rank_].length = message.copy(seats_[rank_].message.data(), max_message);
    barrier();
    std::vector<std::string> messages;
    for (const Seat& seat : seats_) messages.emplace_back(seat.message.data(), seat.length);
    barrier();
    return messages;
  }

  // Threads end with the process, and run_processes ends the siblings of a child.
  [[noreturn]] void abort() override { std::_Exit(EXIT_FAILURE); }

 private:
  std::span<Seat> seats_;
  int rank_;
};

[[noreturn]] void fail(const char* call) {
  throw std::system_error(errno, std::generic_category(), call);
}

// Reaps all children. The first to fail takes the others with it, since they would wait for it.
int supervise(std::set<pid_t> children) {
  int result = EXIT_SUCCESS;
  while (!children.empty()) {
    int status = 0;
    const pid_t child = wait(&status);
    if (child < 0) fail("wait");
    if (children.erase(child) == 0 || status == 0 || result != EXIT_SUCCESS) continue;
    if (WIFSIGNALED(status)) {
      fmt::print(stderr, "qccl-perf: a rank was ended by signal {}\n", WTERMSIG(status));
    }
    result = EXIT_FAILURE;
    for (const pid_t other : children) kill(other, SIGKILL);
  }
  return result;
}

}  // namespace

int run_threads(int ranks, const RankMain& rank_main) {
  std::vector<Seat> seats(ranks);
  std::vector<int> statuses(ranks);
  std::vector<std::thread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      SharedWorld world(seats, rank);
      statuses[rank] = rank_main(world);
    });
  }
  for (std::thread& thread : threads) thread.join();
  return std::ranges::max(statuses);
}

int run_processes(int ranks, const RankMain& rank_main) {
  void* const memory = mmap(nullptr, sizeof(Seat) * ranks, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail("mmap");
  const std::span seats(static_cast<Seat*>(memory), ranks);
  std::uninitialized_default_construct(seats.begin(), seats.end());

  const pid_t parent = getpid();
  std::set<pid_t> children;
  for (int rank = 0; rank < ranks; ++rank) {
    const pid_t child = fork();
    if (child < 0) fail("fork");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      SharedWorld world(seats, rank);
      return getppid() == parent ? rank_main(world) : EXIT_FAILURE;
    }
    children.insert(child);
  }
  return supervise(std::move(children));
}

}  // namespace qccl::perf
