#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torch/call.hpp"

namespace qccl::pytorch {

/// Tensors that DDP or FSDP2 lays end to end in a flat one, and their Equalizer.
class Bucket {
 public:
  struct Member {
    /// In the order of its memory. Under FSDP2, that of one rank's shard.
    std::vector<std::int64_t> shape;
    /// The rest is as in Equalizer::Tensor.
    std::optional<std::string> format;
    int axis = 0;
  };

  /// Throws ArgumentError for an unknown format.
  explicit Bucket(std::vector<Member> members);

  /// The members of `flat`, or one view that no call accepts if they do not fill it.
  std::vector<TensorView> views_in(const at::Tensor& flat) const;
  /// Whether a member is compressed even where the call's own format would not be.
  bool has_lossy_member() const { return has_lossy_member_; }
  Equalizer& equalizer() { return equalizer_; }

 private:
  std::vector<Member> members_;
  Equalizer equalizer_;
  bool has_lossy_member_ = false;
};

/// An all_reduce, reduce_scatter or all_gather with what `torch.distributed` has no argument for:
/// the tensors that it consists of, error feedback, or an fp32 output for 16-bit inputs.
struct ExtendedCall {
  Collective collective;
  at::Tensor output;
  /// One tensor, or in a reduce_scatter one for each rank.
  TensorList inputs;
  c10d::ReduceOp op;
  /// Either may be missing.
  std::shared_ptr<Bucket> bucket;
  std::optional<at::Tensor> residual;
  /// The core's handle on the residual, which must outlive a call that starts early.
  std::shared_ptr<ErrorFeedback> feedback = std::make_shared<ErrorFeedback>();

  Task task(bool async) const;
  Terms terms() const;
  void run(const Call& call) const;

 private:
  /// Whether it is one of PyTorch's own calls, should it travel exact.
  bool standard() const;
  void run_standard(const Call& call) const;
};

}  // namespace qccl::pytorch
