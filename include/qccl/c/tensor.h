#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int qccl_dtype;
enum {
  QCCL_BYTE = 0,
  QCCL_BOOL = 1,
  QCCL_INT8 = 2,
  QCCL_UINT8 = 3,
  QCCL_INT16 = 4,
  QCCL_UINT16 = 5,
  QCCL_INT32 = 6,
  QCCL_UINT32 = 7,
  QCCL_INT64 = 8,
  QCCL_UINT64 = 9,
  QCCL_FLOAT16 = 10,
  QCCL_BFLOAT16 = 11,
  QCCL_FLOAT32 = 12,
  QCCL_FLOAT64 = 13,
  QCCL_FLOAT8_E4M3FN = 14,
  QCCL_FLOAT8_E5M2 = 15,
  QCCL_INT4 = 16,
  QCCL_UINT4 = 17,
  QCCL_FLOAT4_E2M1FN = 18,
  QCCL_FLOAT8_E8M0FNU = 19
};

typedef int qccl_device;
enum { QCCL_CPU = 0, QCCL_CUDA = 1 };

/// Memory that the caller owns. `{data, dtype, count}` is a flat tensor on the host, and `{0}` an
/// empty one. An input is only read.
typedef struct qccl_tensor {
  void* data;
  qccl_dtype dtype;
  /// The number of elements. It may be left 0 if there are `dims`.
  int64_t count;
  /// The length of `shape`.
  int dims;
  const int64_t* shape;
  /// In elements, one for each dimension. NULL means contiguous.
  const int64_t* strides;
  qccl_device device;
} qccl_tensor;

/// Which values share a scale: all of them, unless one of the three choices is made.
typedef struct qccl_blocks {
  /// Those with the same index of `axis`, which counts from the end if it is negative.
  bool per_axis;
  int axis;
  /// Each `size` consecutive ones, in row-major order.
  int64_t size;
  /// Each block of this shape, which gives the sizes along the last `dims` axes.
  int dims;
  const int64_t* shape;
} qccl_blocks;

/// value = (code - zero point) * (scale * tensor scale), as in docs/quantized.md. With an empty
/// `scale` it is a dense tensor, which lets a list mix the two kinds.
typedef struct qccl_quantized {
  qccl_tensor data;
  qccl_tensor scale;
  /// Empty means 0.
  qccl_tensor zero_point;
  qccl_blocks blocks;
  /// Empty means 1.
  qccl_tensor tensor_scale;
} qccl_quantized;

/// Tensors that qccl has made. They last, with their shapes, until the list is destroyed.
typedef struct qccl_list {
  const qccl_quantized* tensors;
  size_t count;
  /// From qccl_dispatch, the number of rows from each rank. Otherwise NULL.
  const size_t* rows;
} qccl_list;

void qccl_list_destroy(qccl_list* list);

/// The way to a GPU's tensors, from qccl_cuda_gpu_create. NULL means that all are on the host.
typedef struct qccl_gpu qccl_gpu;

void qccl_gpu_destroy(qccl_gpu* gpu);

/// One of a model's tensors.
typedef struct qccl_weight {
  const char* name;
  qccl_tensor tensor;
} qccl_weight;

#ifdef __cplusplus
}
#endif
