#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "case.hpp"

namespace qccl::perf {

/// The check of a call, over all ranks.
struct Verdict {
  /// Values outside the bound, plus ranks whose bits differ from rank 0's where C2 forbids it.
  std::uint64_t wrong = 0;
  double relative_error = 0;
};

/// One way of making a call. Times here and below are medians in microseconds.
struct Timed {
  double time = 0;
  std::optional<Verdict> verdict;
};

/// An asynchronous call with computation between its start and its wait.
struct Overlap {
  double compute_time = 0;
  Timed together;
};

/// One case in one format. The same on all ranks.
struct Result {
  Case what;
  std::string format;
  double baseline_time = 0;
  Timed out_of_place;
  std::optional<Timed> in_place;
  /// If the other calls pass lists: out of place, on one tensor.
  std::optional<Timed> single_tensor;
  /// Out of place, with error feedback.
  std::optional<Timed> with_feedback;
  std::optional<Overlap> overlap;
  /// Of an exchange of the same bytes with no kernel of ours.
  std::optional<double> bare_time;
  bool compressed = false;
  /// The call named a format, and travelled exact all the same.
  bool fell_back = false;
  /// By the rank that sent most.
  std::uint64_t wire_bytes = 0;
  std::uint64_t wire_bytes_of_all = 0;
  std::size_t memory_bytes = 0;

  double speedup() const { return baseline_time / out_of_place.time; }

  /// In 1e9 bytes a second.
  double algorithm_bandwidth(const Timed& call) const {
    return static_cast<double>(what.bytes()) / call.time / 1e3;
  }
  double bus_bandwidth(const Timed& call) const {
    return algorithm_bandwidth(call) * what.bus_factor();
  }

  std::optional<double> bits_per_value() const {
    if (what.values_sent() == 0) return std::nullopt;
    return 8 * static_cast<double>(wire_bytes_of_all) / what.values_sent();
  }

  /// The share of the blocking call's time that overlapping saves.
  double hidden() const {
    return 1 - (overlap->together.time - overlap->compute_time) / out_of_place.time;
  }

  /// Over all ways of making the call.
  std::uint64_t wrong() const {
    const auto of = [](const std::optional<Timed>& call) {
      return call && call->verdict ? call->verdict->wrong : 0;
    };
    return of(out_of_place) + of(in_place) + of(single_tensor) + of(with_feedback) +
           (overlap ? of(overlap->together) : 0);
  }
};

}  // namespace qccl::perf
