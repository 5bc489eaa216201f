#pragma once

#include <cstddef>
#include <deque>
#include <set>

namespace qccl::gpu_cost {

/// What a rank asks of NCCL and CUDA.
struct Counts {
  std::size_t groups = 0;
  std::size_t sends = 0;
  std::size_t receives = 0;
  std::size_t collectives = 0;
  /// qccl's own. NCCL launches about one more for each group.
  std::size_t kernels = 0;
  /// Copies and fills of memory.
  std::size_t copies = 0;
  /// The times that the host waits for a stream or an event, or allocates memory, which may too.
  std::size_t waits = 0;
  /// The ranks that it sends to or receives from.
  std::set<int> peers;
  /// What its sends, and its collectives' inputs, add up to.
  std::size_t bytes = 0;
};

/// What an NCCL communicator has been made to connect.
struct Connections {
  int most_channels;
  bool collectives = false;
  std::set<int> to, from;
};

/// Everything that the stand-ins for CUDA and NCCL have been asked.
struct Ledger {
  Counts counts;
  std::deque<Connections> communicators;
  /// By cudaMalloc.
  std::size_t allocated = 0;
};

inline Ledger ledger;

}  // namespace qccl::gpu_cost
