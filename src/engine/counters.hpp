#pragma once

#include <cstddef>
#include <mutex>
#include <vector>

#include "engine/call.hpp"
#include "qccl/stats.hpp"

namespace qccl::detail {

/// A communicator's counters and, if QCCL_LOG is on, its log.
class Counters {
 public:
  explicit Counters(int rank);

  void record(const Call& call, const Outcome& outcome, std::size_t wire_bytes);
  void record_failure(const std::string& message) const;

  std::vector<Counter> read() const;
  void reset();

 private:
  int rank_;
  bool log_;
  mutable std::mutex mutex_;
  std::vector<Counter> counters_;
};

}  // namespace qccl::detail
