#pragma once

#include <chrono>
#include <cmath>
#include <cstddef>

namespace qccl::detail {

/// What a team knows of the way between its ranks. All of them know the same.
struct Link {
  /// In bits a second, for each rank. 0 until it is known.
  double speed = 0;
  /// In seconds, the longest that two ranks take to exchange small messages: half a round trip.
  double hop = 0;
  /// Messages cross a network. They do not between threads, in shared memory or on NCCL, whose
  /// waits are the GPU's.
  bool networked = false;

  std::chrono::microseconds round_trip() const {
    return std::chrono::microseconds(networked ? std::llround(2e6 * hop) : 0);
  }

  /// Whether the delay matters more than whether data stays in cache.
  bool is_long() const { return networked && hop >= 400e-6; }

  /// Whether it is so much slower than the lossless codec that only bytes matter.
  bool is_slow() const { return networked && speed > 0 && speed <= 3e9; }

  /// The time of `hops` exchanges in a row, in which a rank sends `bytes`.
  double seconds(int hops, std::size_t bytes) const {
    return hops * hop + (speed > 0 ? 8 * static_cast<double>(bytes) / speed : 0);
  }
};

inline double hop_of(std::chrono::microseconds round_trip) {
  return std::chrono::duration<double>(round_trip).count() / 2;
}

}  // namespace qccl::detail
