#pragma once

#include "qccl/c/collectives.h"

#ifdef __cplusplus
extern "C" {
#endif

// Calls on tensors that are already quantized (docs/quantized.md). They take their arguments as
// those of collectives.h do.

// Into quantized tensors. Codes and parameters arrive bit for bit, except that a sum is
// requantized.

qccl_status qccl_all_reduce_quantized(qccl_comm* comm, const qccl_quantized* input,
                                      const qccl_quantized* output, const qccl_options* options,
                                      qccl_request** request);

/// `outputs` has an entry for each tensor of each rank, rank 0's first.
qccl_status qccl_all_gather_quantized(qccl_comm* comm, const qccl_quantized* inputs,
                                      size_t input_count, const qccl_quantized* outputs,
                                      size_t output_count, const qccl_options* options,
                                      qccl_request** request);

/// The counts of `options` are rows, as in all the calls that cut a quantized tensor into parts.
qccl_status qccl_all_to_all_quantized(qccl_comm* comm, const qccl_quantized* inputs,
                                      size_t input_count, const qccl_quantized* outputs,
                                      size_t output_count, const qccl_options* options,
                                      qccl_request** request);

qccl_status qccl_broadcast_quantized(qccl_comm* comm, const qccl_quantized* data, size_t count,
                                     int root, const qccl_options* options, qccl_request** request);

/// Any of the three quantized receives takes it.
qccl_status qccl_send_quantized(qccl_comm* comm, const qccl_quantized* inputs, size_t input_count,
                                int peer, const qccl_options* options, qccl_request** request);

qccl_status qccl_recv_quantized(qccl_comm* comm, const qccl_quantized* outputs, size_t output_count,
                                int peer, const qccl_options* options, qccl_request** request);

// Into float tensors.

qccl_status qccl_all_reduce_dequantized(qccl_comm* comm, const qccl_quantized* input,
                                        const qccl_tensor* outputs, size_t output_count,
                                        const qccl_options* options, qccl_request** request);

qccl_status qccl_reduce_scatter_dequantized(qccl_comm* comm, const qccl_quantized* input,
                                            const qccl_tensor* outputs, size_t output_count,
                                            const qccl_options* options, qccl_request** request);

qccl_status qccl_all_gather_dequantized(qccl_comm* comm, const qccl_quantized* input,
                                        const qccl_tensor* outputs, size_t output_count,
                                        const qccl_options* options, qccl_request** request);

qccl_status qccl_all_to_all_dequantized(qccl_comm* comm, const qccl_quantized* input,
                                        const qccl_tensor* outputs, size_t output_count,
                                        const qccl_options* options, qccl_request** request);

/// Only the input of `root` is used.
qccl_status qccl_broadcast_dequantized(qccl_comm* comm, const qccl_quantized* input,
                                       const qccl_tensor* outputs, size_t output_count, int root,
                                       const qccl_options* options, qccl_request** request);

qccl_status qccl_recv_dequantized(qccl_comm* comm, const qccl_tensor* outputs, size_t output_count,
                                  int peer, const qccl_options* options, qccl_request** request);

// Into new tensors, for a rank that does not know what it will get. These block.

/// Every rank's tensor, whatever its shape and parameters.
qccl_status qccl_all_gather_new(qccl_comm* comm, const qccl_quantized* input,
                                const qccl_options* options, qccl_list** outputs);

qccl_status qccl_recv_new(qccl_comm* comm, int peer, qccl_device device,
                          const qccl_options* options, qccl_list** outputs);

/// An all_to_all of rows, as in a mixture of experts. Unless `dequantize` is 0, quantized inputs
/// arrive as values of that dtype.
qccl_status qccl_dispatch(qccl_comm* comm, const qccl_quantized* inputs, size_t input_count,
                          qccl_dtype dequantize, const qccl_options* options, qccl_list** outputs);

#ifdef __cplusplus
}
#endif
