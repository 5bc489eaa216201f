#pragma once

#include "torch/codes.hpp"

// Collectives on tensors that are already quantized.
namespace qccl::pytorch {

/// These move lists in one packed message. `outputs` has each rank's list in turn.
void all_gather(const Call& call, const std::vector<Codes>& outputs,
                const std::vector<Codes>& inputs);
void broadcast(const Call& call, const std::vector<Codes>& tensors);

/// `input` is codes, or a tensor of a quantized dtype. The outputs are floats.
void all_gather_dequantized(const Call& call, const TensorList& outputs, const Codes& input);

// The rest take tensors of the dtypes qint8, quint8 and qint32. Whatever parameters an output had,
// if any, it leaves with those of the tensor that it received. Other tensors on an output's memory
// would keep their parameters, so such an output is refused unless its own stay as they are.

void all_gather_quantized(const Call& call, const TensorList& outputs, const at::Tensor& input);
void broadcast_quantized(const Call& call, const at::Tensor& tensor);
void all_reduce_quantized(const Call& call, const at::Tensor& tensor);

/// Why the tensor cannot be sent, or null.
const char* quantizer_defect(const at::Tensor& tensor);
void send_quantized(Communicator& comm, const at::Tensor& tensor, int peer, const Options& options);
/// A new tensor.
at::Tensor receive_quantized(Communicator& comm, at::ScalarType dtype, c10::Device device, int peer,
                             const Options& options);
/// Gives `output` the codes and parameters of `source`, or throws ArgumentError.
void assign_quantized(const at::Tensor& output, const at::Tensor& source);

}  // namespace qccl::pytorch
