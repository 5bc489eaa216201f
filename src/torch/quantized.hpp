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

/// `output` is floats, or codes that get fresh parameters.
void all_reduce_codes(const Call& call, const Codes& output, const Codes& input);
/// Only the root's input counts.
void broadcast_dequantized(const Call& call, const at::Tensor& output, const Codes& input);

// The splits of these count rows, and none means equal parts. Where the output is one tensor, it
// takes dequantized values as above.

using Splits = std::vector<std::int64_t>;

void reduce_scatter_rows(const Call& call, const at::Tensor& output, const Codes& input);
void all_to_all_rows(const Call& call, const at::Tensor& output, const Codes& input,
                     const Splits& output_splits, const Splits& input_splits);
void all_to_all_rows(const Call& call, const std::vector<Codes>& outputs,
                     const std::vector<Codes>& inputs, const Splits& output_splits,
                     const Splits& input_splits);

/// For each input, the rows of its Codes::tensors, or just its values if it is dequantized to
/// `dtype`. And then the number of rows from each rank.
using Arrived = std::pair<std::vector<TensorList>, std::vector<std::size_t>>;
Arrived dispatch(const Call& call, const std::vector<Codes>& inputs, const Splits& splits,
                 std::optional<at::ScalarType> dtype);

/// For a tensor of a quantized dtype, which leaves with fresh parameters.
void all_reduce_quantized(const Call& call, const at::Tensor& tensor);

}  // namespace qccl::pytorch
