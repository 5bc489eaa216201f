#pragma once

#include "qccl/c/status.h"
#include "qccl/c/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

// Functions that need no communicator. With a `gpu`, their tensors and buffers are on it.

// Quantized tensors: docs/quantized.md.

/// How to quantize a tensor whose parameters qccl chooses.
typedef struct qccl_scheme {
  /// 0 means QCCL_INT8.
  qccl_dtype codes;
  qccl_blocks blocks;
  /// No zero points.
  bool symmetric;
  /// 0 means QCCL_FLOAT32.
  qccl_dtype scales;
  bool tensor_scale;
  /// If not 0, the tensor scale to use.
  float given_tensor_scale;
} qccl_scheme;

/// The formats of the OCP Microscaling specification, and NVIDIA's.
extern const qccl_scheme qccl_mxfp8, qccl_mxfp4, qccl_nvfp4;

/// Makes a list of one tensor. `scheme` may be NULL.
qccl_status qccl_quantize(const qccl_tensor* values, const qccl_scheme* scheme, const qccl_gpu* gpu,
                          qccl_list** output);

/// Writes the parameters of `output` so that they cover zero and the range of `values`.
qccl_status qccl_calibrate(const qccl_tensor* values, const qccl_quantized* output,
                           const qccl_gpu* gpu);

/// Writes the codes of `output`, using the parameters that it holds.
qccl_status qccl_quantize_into(const qccl_tensor* values, const qccl_quantized* output,
                               const qccl_gpu* gpu);

/// The two above in one pass over memory.
qccl_status qccl_quantize_dynamic(const qccl_tensor* values, const qccl_quantized* output,
                                  const qccl_gpu* gpu);

qccl_status qccl_dequantize(const qccl_quantized* input, const qccl_tensor* values,
                            const qccl_gpu* gpu);

// Tensors in one self-describing buffer: docs/packed.md.

qccl_status qccl_packed_bytes(const qccl_quantized* tensors, size_t count, size_t* bytes);

/// `buffer` needs room for qccl_packed_bytes.
qccl_status qccl_pack(const qccl_quantized* tensors, size_t count, void* buffer, size_t capacity,
                      const qccl_gpu* gpu);

/// The tensors point into `buffer`, which must be exactly one packed buffer.
qccl_status qccl_unpack(const void* buffer, size_t bytes, const qccl_gpu* gpu, qccl_list** tensors);

// Values in a lossy format, as the collectives send them: docs/formats.md.

/// The name of each lossy format in turn, and then NULL. It lasts until this thread asks again.
const char* qccl_format_name(size_t index);

/// The most that one quantization changes a value, over its block's largest magnitude.
qccl_status qccl_error_bound(const char* format, double* bound);

qccl_status qccl_encoded_bytes(const qccl_tensor* values, const char* format, size_t* bytes);

/// `buffer` needs room for qccl_encoded_bytes.
qccl_status qccl_encode(const qccl_tensor* values, const char* format, void* buffer,
                        size_t capacity, const qccl_gpu* gpu);

/// The format and the number of values must be those that qccl_encode had.
qccl_status qccl_decode(const void* encoded, size_t bytes, const char* format,
                        const qccl_tensor* values, const qccl_gpu* gpu);

// What has changed in a model's weights: docs/weights.md. A delta is always on the host.

/// Writes what turns `before` into `after` to new memory, which the caller passes to `free`.
qccl_status qccl_encode_delta(const qccl_weight* before, const qccl_weight* after, size_t count,
                              const qccl_gpu* gpu, void** delta, size_t* bytes);

/// Changes nothing if the weights are not the delta's `before`, or if it is damaged.
qccl_status qccl_apply_delta(const qccl_weight* weights, size_t count, const void* delta,
                             size_t bytes, const qccl_gpu* gpu);

#ifdef __cplusplus
}
#endif
