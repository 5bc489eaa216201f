#include "faults/trial.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <system_error>
#include <thread>

#include "support/text.hpp"

namespace qccl::faults {

std::string Trial::scenario() const {
  constexpr std::array faults{"kill", "exit", "leave", "throw", "abort",
                              "stop", "skip", "cut",   "slow",  "finish"};
  constexpr std::array moments{"set_up",    "before", "middle",   "in_flight",
                               "tear_down", "busy",   "subgroup", "third"};
  return detail::concat(faults[static_cast<int>(fault)], "/", moments[static_cast<int>(moment)]);
}

Board& Board::in(const std::filesystem::path& directory) {
  const int file = open((directory / "board").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  void* memory = file < 0 || ftruncate(file, sizeof(Board)) != 0
                     ? MAP_FAILED
                     : mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), directory);
  close(file);
  return *static_cast<Board*>(memory);
}

bool Board::survivors_have(std::atomic<bool> Report::* flag, int spared) const {
  for (int rank = 0; rank < trial.ranks; ++rank) {
    if (rank != trial.victim && rank != spared && !(reports[rank].*flag)) return false;
  }
  return true;
}

bool await(const std::function<bool()>& done, Clock::duration limit) {
  for (const auto deadline = Clock::now() + limit; !done(); std::this_thread::sleep_for(2ms)) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

std::string own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace qccl::faults
