#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "qccl/equalizer.hpp"
#include "qccl/feedback.hpp"
#include "qccl/format.hpp"
#include "qccl/op.hpp"
#include "qccl/transport.hpp"

namespace qccl {

/// Settings of a communicator. The sizes and the link's figures must be the same on all ranks.
struct Config {
  /// How long a peer may stay silent while the application waits for a call.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  /// The most staging memory that the communicator holds on the host; at least 1 MiB.
  std::size_t staging_bytes = std::size_t{64} << 20;
  /// The same on the GPU, where it is allocated at the first call; at least 1 MiB.
  std::size_t gpu_staging_bytes = std::size_t{256} << 20;
  /// The largest message of a pipeline; 0 leaves it to the transport. No result depends on it.
  std::size_t chunk_bytes = 0;
  /// In bits a second, for each rank. If 0, it is measured.
  double link_speed = 0;
  /// Ranks with the same name share a host. Empty means QCCL_HOST_ID, or else the host's name.
  std::string_view host;
  /// Ranks of one host talk through shared memory, unless any rank clears this or has QCCL_SHM=0.
  bool shared_memory = true;
  /// Called on the waiting thread about every 100 ms while a peer is silent. What it throws fails
  /// the call and closes the communicator.
  void (*while_waiting)(const Flight&, Clock::duration waited) = nullptr;
  /// On NCCL, called once, on any thread, with the message of a failure that no call is there to
  /// throw. Streams that wait for a peer come free only after it has returned. It must not throw,
  /// and must not use CUDA or the communicator.
  void (*on_gpu_failure)(const char* message) = nullptr;
  /// A call travels exact if its largest buffer (for all_to_all, a pair's part) has fewer bytes.
  std::size_t exact_below_bytes = qccl::exact_below_bytes;
  /// The time that a small message and its answer take between the farthest ranks. If 0, it is
  /// measured.
  std::chrono::microseconds round_trip{0};
  /// Whether this rank packs what it sends without loss. If unset, QCCL_LOSSLESS says, or else qccl
  /// does so where it saves time. No result depends on it, and ranks need not agree.
  std::optional<bool> lossless;
  /// Asynchronous collectives get no thread of their own. They run when one of them is tested or
  /// waited for, on that thread, and a test then blocks too.
  bool deferred = false;
};

/// Settings of one call.
struct Options {
  Op op = Op::sum;
  Format format = exact;
  /// For all_reduce and reduce_scatter, with SUM or AVG of fp32, fp16 or bf16.
  ErrorFeedback* feedback = nullptr;
  /// Elements for each rank in the input of reduce_scatter and all_to_all, or rows if that is
  /// quantized. None means equal parts.
  std::span<const std::size_t> send_counts;
  /// Elements from each rank in the output of all_gather and all_to_all, or rows in a quantized
  /// all_to_all. None means equal parts.
  std::span<const std::size_t> recv_counts;
  Stream stream = nullptr;
  /// Whether `stats` and the log include the call. A library that is built on qccl clears it for
  /// what it exchanges for its own purposes.
  bool counted = true;
  /// For a list of gradients in all_reduce or reduce_scatter, or of weights in all_gather.
  Equalizer* equalizer = nullptr;
};

}  // namespace qccl
