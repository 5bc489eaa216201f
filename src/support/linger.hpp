#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <thread>

namespace qccl::detail {

/// Lets a burst of calls arrive before a worker starts the first, so that they can share their
/// round trips. It sleeps, without the lock, for as long as `queued()` keeps growing: a small part
/// of a round trip at most, and not at all where that is less than a sleep can measure.
template <class Lock, class Count>
void linger(Lock& lock, std::chrono::microseconds round_trip, Count queued) {
  constexpr int naps_a_round_trip = 64, most_naps = 16;
  constexpr std::chrono::microseconds longest_nap{2000};
  if (round_trip < std::chrono::milliseconds(1)) return;
  std::size_t seen = 0;
  for (int nap = 0; nap < most_naps && queued() > seen; ++nap) {
    seen = queued();
    lock.unlock();
    std::this_thread::sleep_for(std::min(round_trip / naps_a_round_trip, longest_nap));
    lock.lock();
  }
}

}  // namespace qccl::detail
