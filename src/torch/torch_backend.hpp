#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "torch/task.hpp"

namespace qccl::pytorch {

#if TORCH_VERSION_MINOR >= 14
using TorchBackend = c10d::Backend;
#else
/// Gives an older PyTorch's methods the names that they have since 2.14.
class TorchBackend : public c10d::Backend {
 public:
  using Backend::Backend;
  using Splits = std::vector<std::int64_t>;

  virtual WorkPtr all_gather_single(at::Tensor&, at::Tensor&, const c10d::AllgatherOptions&) = 0;
  virtual WorkPtr all_gather_single_coalesced(TensorList&, TensorList&,
                                              const c10d::AllgatherOptions&) = 0;
  virtual WorkPtr reduce_scatter_single(at::Tensor&, at::Tensor&,
                                        const c10d::ReduceScatterOptions&) = 0;
  virtual WorkPtr reduce_scatter_single_coalesced(TensorList&, TensorList&,
                                                  const c10d::ReduceScatterOptions&) = 0;
  virtual WorkPtr gather_single(at::Tensor&, at::Tensor&, const c10d::GatherOptions&) = 0;
  virtual WorkPtr all_to_all_single(at::Tensor&, at::Tensor&, Splits&, Splits&,
                                    const c10d::AllToAllOptions&) = 0;

  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions& options) final {
    return all_gather_single(output, input, options);
  }
  WorkPtr allgather_into_tensor_coalesced(TensorList& outputs, TensorList& inputs,
                                          const c10d::AllgatherOptions& options) final {
    return all_gather_single_coalesced(outputs, inputs, options);
  }
  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& options) final {
    return reduce_scatter_single(output, input, options);
  }
  WorkPtr reduce_scatter_tensor_coalesced(TensorList& outputs, TensorList& inputs,
                                          const c10d::ReduceScatterOptions& options) final {
    return reduce_scatter_single_coalesced(outputs, inputs, options);
  }
  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, Splits& output_splits,
                        Splits& input_splits, const c10d::AllToAllOptions& options) final {
    return all_to_all_single(output, input, output_splits, input_splits, options);
  }
};
#endif

}  // namespace qccl::pytorch
