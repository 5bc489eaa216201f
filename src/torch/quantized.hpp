#pragma once

#include "torch/codes.hpp"

// Collectives on tensors that are already quantized, whose layouts the core compares.
namespace qccl::pytorch {

/// These move lists in one packed message. `outputs` has each rank's list in turn.
void all_gather(const Call& call, const std::vector<Codes>& outputs,
                const std::vector<Codes>& inputs);
void broadcast(const Call& call, const std::vector<Codes>& tensors);

/// `input` is codes, or a tensor of a quantized dtype. The outputs are floats.
void all_gather_dequantized(const Call& call, const TensorList& outputs, const Codes& input);

/// For a tensor of a quantized dtype, which leaves with fresh parameters.
void all_reduce_quantized(const Call& call, const at::Tensor& tensor);

}  // namespace qccl::pytorch
