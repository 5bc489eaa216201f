#pragma once

#include "torch/arguments.hpp"
#include "torch/call.hpp"
#include "torch/communicators.hpp"

// Exact collectives on the stock backend, PyTorch's own for NCCL. Each is one call of that backend,
// on the current stream. What it would not take as it is, such as a strided tensor or a list, goes
// through a temporary.
namespace qccl::pytorch::stock {

/// Whether the stock backend serves the call, which is so if qccl has nothing to add to it.
bool takes(const Arguments& arguments, Communicators& communicators);
/// Enters such a call in the group's counters.
void count(const Arguments& arguments, Communicators& communicators, Clock::duration time);

/// The tensor under a dtype that NCCL knows, with the same bytes in the same places.
at::Tensor with_known_dtype(const at::Tensor& tensor);

/// An input is its output, or else a temporary that may be overwritten.
void all_reduce(const Call& call, const TensorList& inputs, const TensorList& outputs);
void reduce(const Call& call, const at::Tensor& input, const at::Tensor& output);
void broadcast(const Call& call, const at::Tensor& tensor);

/// Each tensor as a list of its own.
std::vector<TensorList> singly(const TensorList& tensors);

/// Each list counts as one tensor, and there is one collective for each list of inputs. Inputs
/// and outputs may overlap in any way.
void all_gather(const Call& call, std::span<const TensorList> outputs,
                std::span<const TensorList> inputs);
void reduce_scatter(const Call& call, std::span<const TensorList> outputs,
                    std::span<const TensorList> inputs);

}  // namespace qccl::pytorch::stock
