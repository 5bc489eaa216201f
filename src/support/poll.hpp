#pragma once

#include <chrono>
#include <thread>

namespace qccl::detail {

/// Returns true as soon as `done()` does, or false at the deadline. Short waits only yield.
template <class Done>
bool poll_until(std::chrono::steady_clock::time_point deadline, Done done) {
  const auto sleepy = std::chrono::steady_clock::now() + std::chrono::microseconds(500);
  while (!done()) {
    const auto now = std::chrono::steady_clock::now();
    if (now >= deadline) return false;
    now < sleepy ? std::this_thread::yield()
                 : std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

}  // namespace qccl::detail
