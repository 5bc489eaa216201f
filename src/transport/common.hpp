#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

#include "qccl/error.hpp"
#include "support/text.hpp"

namespace qccl::detail {

/// How often a waiting thread calls Transport::progress.
inline constexpr std::chrono::milliseconds progress_period{1};

/// The ranks in order, each once.
inline std::vector<int> distinct(std::vector<int> ranks) {
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

}  // namespace qccl::detail
