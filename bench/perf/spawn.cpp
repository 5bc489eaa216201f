// Ranks on this machine, as threads or as child processes, that meet in shared memory.

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <span>
#include <system_error>
#include <thread>

#include "bench/common/rank_processes.hpp"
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
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  const std::span seats(static_cast<Seat*>(memory), ranks);
  std::uninitialized_default_construct(seats.begin(), seats.end());

  common::RankProcesses children(ranks, [&](int rank) {
    SharedWorld world(seats, rank);
    return rank_main(world);
  });
  // The others would wait for a rank that has failed.
  return children.wait(common::RankProcesses::Others::are_killed) == 0 ? EXIT_SUCCESS
                                                                       : EXIT_FAILURE;
}

}  // namespace qccl::perf
