#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/// What a function returns. docs/errors.md says what each error leaves behind.
typedef enum qccl_status {
  QCCL_OK = 0,
  /// An argument is bad, or ranks disagree on one. All ranks of the call get this.
  QCCL_ERROR_ARGUMENT = 1,
  /// A peer died or the transport failed.
  QCCL_ERROR_TRANSPORT = 2,
  /// A peer stayed silent until the deadline.
  QCCL_ERROR_TIMEOUT = 3,
  QCCL_ERROR_MEMORY = 4,
  QCCL_ERROR_OTHER = 5
} qccl_status;

/// The message of this thread's latest error, or "". It lasts until the thread's next error.
const char* qccl_last_error(void);

/// Sets that message and returns `status`, for a library that reports its errors as qccl does.
qccl_status qccl_set_error(qccl_status status, const char* message);

#ifdef __cplusplus
}
#endif
