#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "qccl/dtype.hpp"
#include "qccl/format.hpp"
#include "qccl/op.hpp"

namespace qccl {

/// Calls that named a format and travelled exact all the same, by the first reason that applies.
struct ExactCalls {
  std::uint64_t dtype = 0;  ///< Not fp32, fp16 or bf16, or no wider than the format.
  std::uint64_t op = 0;     ///< MIN, MAX or PRODUCT.
  std::uint64_t size = 0;   ///< Below Config::exact_below_bytes, or only one rank.
  std::uint64_t link = 0;   ///< The format is `automatic`, and the link is fast enough.

  std::uint64_t total() const { return dtype + op + size + link; }
};

/// One of those reasons, or null for none.
using ExactReason = std::uint64_t ExactCalls::*;

/// Why a call of dense tensors among `ranks` ranks would travel exact, whatever the link, although
/// it names `format`. Null if it would not. `bytes` is the size of its largest buffer.
ExactReason why_exact(Collective collective, DType dtype, Op op, Format format, std::size_t bytes,
                      int ranks, std::size_t exact_below = exact_below_bytes);

/// Whether the NCCL transport leaves an exact reduction to NCCL's own arithmetic.
bool nccl_reduces(DType dtype, Op op);

/// This rank's totals over the successful calls of one collective that named one format.
struct Counter {
  Collective collective{};
  Format format;
  std::uint64_t calls = 0;
  /// The size of each call's largest buffer.
  std::uint64_t logical_bytes = 0;
  /// What this rank sent, headers included.
  std::uint64_t wire_bytes = 0;
  ExactCalls exact;
  /// How much more it would have sent without the lossless stage.
  std::int64_t saved_bytes = 0;
  /// From each call's turn to its end, waits for slower ranks included. Calls that overlap each
  /// count in full. On NCCL a call ends once it is enqueued, so this is only the host's share.
  std::chrono::nanoseconds time{};
};

/// Counters and, if QCCL_LOG is on, the log. Each communicator has its own; a library that moves
/// some calls by other means can count those alike. Any thread may use them.
class Counters {
 public:
  /// The log names `rank`.
  explicit Counters(int rank);

  /// `format` is what the call named, and `why_exact` why it travelled exact all the same.
  void record(Collective collective, Format format, std::size_t logical_bytes,
              std::size_t wire_bytes, ExactReason why_exact = nullptr, std::int64_t saved_bytes = 0,
              std::chrono::nanoseconds time = {});
  void record_failure(const std::string& message) const;

  std::vector<Counter> read() const;
  void reset();

 private:
  int rank_;
  bool log_;
  mutable std::mutex mutex_;
  std::vector<Counter> counters_;
};

}  // namespace qccl
