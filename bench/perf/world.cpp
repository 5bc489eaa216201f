#include "world.hpp"

#include <unistd.h>

#include <array>
#include <new>

#include "refuse.hpp"

namespace qccl::perf {

std::vector<int> World::neighbours() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  const auto names = gather(name);
  std::vector<int> ranks;
  for (int other = 0; other < size(); ++other) {
    if (names[other] == name) ranks.push_back(other);
  }
  return ranks;
}

void World::together(const std::function<void()>& step) {
  std::string failure;
  try {
    step();
  } catch (const std::bad_alloc&) {
    failure = "out of memory";
  } catch (const std::exception& error) {
    failure = error.what();
  }
  const std::vector<std::string> failures = exchange(failure.substr(0, max_message));
  if (!failures[0].empty()) refuse("{}", failures[0]);
  for (std::size_t rank = 1; rank < failures.size(); ++rank) {
    if (!failures[rank].empty()) refuse("rank {}: {}", rank, failures[rank]);
  }
}

}  // namespace qccl::perf
