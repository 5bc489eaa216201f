#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "engine/engine.hpp"
#include "gpu_cost/ledger.hpp"

namespace qccl::gpu_cost {

struct Job {
  Collective collective = Collective::all_reduce;
  /// Of its largest buffer. Equal parts of it are rounded down to whole elements.
  std::size_t bytes = 0;
  Format format = exact;
  DType dtype = DType::float32;
  Op op = Op::sum;
  bool feedback = false;
  /// If not 0, the tensor is so many layers' weights and biases, with an Equalizer.
  std::size_t layers = 0;
  /// The calls before the one that is counted.
  int warm_up = 1;
};

/// One rank of a job of any size: the real engine, NCCL transport and CUDA codec, with nothing
/// behind them. There can be one at a time.
class CountedRank {
 public:
  /// `hosts` has each rank's.
  CountedRank(std::span<const std::uint64_t> hosts, int rank, const Config& config = {});

  /// Makes a call several times, and returns what the last asked for.
  Counts count(const Job& job);

  /// Whether the latest call was compressed.
  bool compressed() const;
  const detail::Hosts& hosts() const { return engine_->collectives().hosts(); }

  /// The GPU memory that qccl has allocated so far.
  static std::size_t own_bytes() { return ledger.allocated; }
  /// The GPU memory that NCCL 2.28 would hold for the connections so far, were all ranks on one
  /// host of 8 H100s.
  static std::size_t nccl_bytes();

 private:
  std::unique_ptr<detail::Engine> engine_;
};

}  // namespace qccl::gpu_cost
