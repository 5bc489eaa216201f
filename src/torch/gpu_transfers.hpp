#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "torch/gpu_transfer.hpp"
#include "torch/tagged_transfers.hpp"

namespace qccl::pytorch {

/// Sends and receives of GPU tensors.
///
/// Over NCCL they are the stock backend's, which pairs them in the order made and checks nothing.
/// So TaggedTransfers carries two small messages beside each. An announcement lets the receiver
/// check it. A placeholder under the program's tag finds the sender for a receive from any rank,
/// and fails a receive that expects a host tensor.
///
/// Parcels, which their receiver must check before they are written, and all tensors of a group
/// without NCCL go through TaggedTransfers whole.
class GpuTransfers {
 public:
  GpuTransfers(std::shared_ptr<Communicators> group, TaggedTransfers& tagged);

  /// These throw as TaggedTransfers's do.
  WorkPtr send(Task task, std::uint64_t sequence, int peer, int tag);
  WorkPtr receive(Task task, std::uint64_t sequence, int peer, int tag);

  /// The transfers on NCCL between these two calls start at the second, as one group of NCCL's.
  void start_batch();
  void end_batch();

 private:
  using TransferPtr = c10::intrusive_ptr<GpuTransfer>;

  bool on_nccl(const Task& task, const TensorList& tensors) const;
  c10::intrusive_ptr<Work> beside(const Task& task, const at::Tensor& tensor) const;
  WorkPtr receive_through_host(Task task, std::uint64_t sequence, int peer, int tag);
  WorkPtr submit(const TransferPtr& transfer);
  void start(const std::vector<TransferPtr>& transfers, bool as_batch);

  std::shared_ptr<Communicators> group_;
  TaggedTransfers& tagged_;
  /// The stock backend takes calls from one thread at a time.
  std::mutex mutex_;
  std::optional<std::vector<TransferPtr>> batch_;
};

}  // namespace qccl::pytorch
