#pragma once

#include "qccl/c/communicator.h"

#ifdef __cplusplus
extern "C" {
#endif

/// What quantization has dropped from one tensor's sums, to be added to the next.
typedef struct qccl_feedback qccl_feedback;

/// With no `residual`, qccl holds the memory. Otherwise it is `count` floats of the caller's, on
/// the device of the tensors, and the caller saves it.
qccl_status qccl_feedback_create(float* residual, size_t count, qccl_feedback** feedback);
/// Copies the residual, as floats, to new memory, which the caller passes to `free`.
qccl_status qccl_feedback_values(const qccl_feedback* feedback, void** values, size_t* bytes);
/// Writes the saved form of docs/api.md to new memory, which the caller passes to `free`.
qccl_status qccl_feedback_save(const qccl_feedback* feedback, void** saved, size_t* bytes);
qccl_status qccl_feedback_load(const void* saved, size_t bytes, qccl_feedback** feedback);
void qccl_feedback_destroy(qccl_feedback* feedback);

/// Gives each tensor in a list of gradients its own precision, as in docs/gradients.md.
typedef struct qccl_equalizer qccl_equalizer;

/// What sets one tensor of the list apart.
typedef struct qccl_equalizer_tensor {
  /// Replaces the call's format, unless it is NULL.
  const char* format;
  /// In reduce_scatter and all_gather, the axis along which the ranks' shards join.
  int axis;
} qccl_equalizer_tensor;

/// `tensors` has an entry for each tensor of the list, or none.
qccl_status qccl_equalizer_create(const qccl_equalizer_tensor* tensors, size_t count,
                                  qccl_equalizer** equalizer);
void qccl_equalizer_destroy(qccl_equalizer* equalizer);

typedef int qccl_op;
enum { QCCL_SUM = 0, QCCL_AVG = 1, QCCL_MIN = 2, QCCL_MAX = 3, QCCL_PRODUCT = 4 };

/// Settings of one call. A field that is 0 has its default.
typedef struct qccl_options {
  qccl_op op;
  /// A name from docs/formats.md, such as "int8", "int4:64" or "auto". NULL means exact.
  const char* format;
  qccl_feedback* feedback;
  qccl_equalizer* equalizer;
  /// Each has an entry for every rank. NULL means equal parts.
  const size_t* send_counts;
  const size_t* recv_counts;
  /// A cudaStream_t.
  void* stream;
  /// Leaves the call out of the counters and the log.
  bool uncounted;
} qccl_options;

/// A call under way. Its memory, error feedback and equalizer belong to qccl until it has finished.
typedef struct qccl_request qccl_request;

/// Sets `done` to whether the call has finished, and returns its error if it had one. The request
/// still needs its qccl_wait.
qccl_status qccl_test(qccl_request* request, bool* done);

/// Waits for the call, frees the request, and returns the call's error. NULL has finished.
qccl_status qccl_wait(qccl_request* request);

// Each call takes its tensors as an array and its length. Several count as their elements laid end
// to end. With no `request` the call blocks. With one it returns at once, and the request reports
// its errors. The structs and arrays need not outlive the function, and `options` may be NULL.

qccl_status qccl_all_reduce(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count,
                            const qccl_tensor* outputs, size_t output_count,
                            const qccl_options* options, qccl_request** request);

/// Only the outputs of `root` are used.
qccl_status qccl_reduce(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count,
                        const qccl_tensor* outputs, size_t output_count, int root,
                        const qccl_options* options, qccl_request** request);

qccl_status qccl_reduce_scatter(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count,
                                const qccl_tensor* outputs, size_t output_count,
                                const qccl_options* options, qccl_request** request);

qccl_status qccl_all_gather(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count,
                            const qccl_tensor* outputs, size_t output_count,
                            const qccl_options* options, qccl_request** request);

qccl_status qccl_all_to_all(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count,
                            const qccl_tensor* outputs, size_t output_count,
                            const qccl_options* options, qccl_request** request);

/// Only the inputs of `root` are used, and it may have no outputs.
qccl_status qccl_broadcast(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count,
                           const qccl_tensor* outputs, size_t output_count, int root,
                           const qccl_options* options, qccl_request** request);

qccl_status qccl_send(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count, int peer,
                      const qccl_options* options, qccl_request** request);

qccl_status qccl_recv(qccl_comm* comm, const qccl_tensor* outputs, size_t output_count, int peer,
                      const qccl_options* options, qccl_request** request);

qccl_status qccl_barrier(qccl_comm* comm, qccl_request** request);

#ifdef __cplusplus
}
#endif
