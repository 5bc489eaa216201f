#pragma once

#include <cstddef>

#include "plan/hosts.hpp"
#include "qccl/dtype.hpp"
#include "qccl/format.hpp"
#include "qccl/op.hpp"

// How long calls on NCCL should take, for the format `auto` and for qccl-gpu-cost. It is a model of
// H100 hosts, from the figures in docs/performance.md, and no measurement has checked it.
namespace qccl::detail {

/// What a call asks of NCCL and CUDA on one rank.
struct GpuWork {
  std::size_t groups = 0;
  /// Sends and receives.
  std::size_t transfers = 0;
  std::size_t kernels = 0;
};

/// An all_reduce, reduce_scatter, all_gather or broadcast. Times are in seconds, for calls that
/// follow each other, so that the host enqueues one while the GPU runs the last.
struct GpuModel {
  const Hosts& hosts;
  Collective collective;
  DType dtype;
  /// Of its largest buffer.
  std::size_t bytes;
  /// In bits a second: a GPU's share of its host's network or, on one host, its link to the others.
  double link_speed;

  /// By NCCL's own collective.
  double stock() const;
  /// By qccl, which does this `work`.
  double qccl(Format format, const GpuWork& work) const;
  /// About what a lossy format takes.
  GpuWork compressed_work() const;
  /// The bits that NCCL's own collective puts on a link.
  double stock_bits() const;
};

}  // namespace qccl::detail
