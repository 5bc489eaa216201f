#pragma once

#include "torch/call.hpp"

// PyTorch's collectives on dense and sparse tensors, as calls of the core. A list of
// outputs or inputs has a tensor for each rank. Arguments has checked them.
namespace qccl::pytorch {

/// Several tensors count as one.
void all_reduce(const Call& call, const TensorList& tensors);
void reduce(const Call& call, const at::Tensor& tensor);
/// The inputs count as one, in equal parts unless there are `counts`.
void reduce_scatter(const Call& call, const at::Tensor& output, const TensorList& inputs,
                    std::span<const std::size_t> counts = {});
/// One reduce_scatter for each output and its input.
void reduce_scatter_pairs(const Call& call, const TensorList& outputs, const TensorList& inputs);

void broadcast_dense(const Call& call, const at::Tensor& tensor);
/// The outputs count as one, likewise.
void all_gather(const Call& call, const TensorList& outputs, const TensorList& inputs,
                std::span<const std::size_t> counts = {});
void all_gather_pairs(const Call& call, const TensorList& outputs, const TensorList& inputs);
void all_to_all(const Call& call, const TensorList& outputs, const TensorList& inputs,
                std::span<const std::size_t> recv_counts, std::span<const std::size_t> send_counts);
/// The elements in each of `splits` of the tensor's first dimension.
std::vector<std::size_t> split_counts(const Call& call, const at::Tensor& tensor,
                                      at::IntArrayRef splits);

void gather(const Call& call, const TensorList& outputs, const at::Tensor& input);
void scatter(const Call& call, const at::Tensor& output, const TensorList& inputs);

/// Whether the core takes the two together: `part` is the elements of `whole` from `offset` on, or
/// it shares no storage with them. Gloo takes any overlap, so others go through a copy.
bool in_place_or_apart(const at::Tensor& part, const TensorList& whole, std::size_t offset);

/// Whether the op needs all_gather, the core having no reduction for it.
bool is_bitwise(const c10d::ReduceOp& op);

/// What the core is to reduce: the inputs themselves, or for PREMUL_SUM their multiples.
TensorList operands(const Call& call, TensorList inputs);

/// The factor of a PREMUL_SUM. Throws ArgumentError unless it has exactly one.
const c10d::NCCLPreMulSumSupplement& premultiplier(const c10d::ReduceOp& op);

}  // namespace qccl::pytorch
