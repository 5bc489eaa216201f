#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "world.hpp"

namespace qccl::perf {

/// Tells the resident memory that qccl adds from that of the benchmark and the baseline.
class Footprint {
 public:
  /// Runs `step`, in which only qccl may allocate, on all ranks. Returns the most that any process
  /// held during it beyond what it held before, plus what earlier steps kept.
  std::size_t during(World& world, const std::function<void()>& step);

 private:
  std::int64_t kept_ = 0;
};

}  // namespace qccl::perf
