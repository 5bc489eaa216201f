#pragma once

#include "qccl/c/status.h"
#include "qccl/c/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Moves bytes between ranks. A function that takes one owns it from then on, even if it fails.
typedef struct qccl_transport qccl_transport;

/// A group of ranks. All make the same collective calls in the same order, each from one thread at
/// a time.
typedef struct qccl_comm qccl_comm;

enum { QCCL_LOSSLESS_AUTO = 0, QCCL_LOSSLESS_NEVER = 1, QCCL_LOSSLESS_ALWAYS = 2 };

/// Settings of a communicator, as in docs/api.md. A field that is 0 has its default.
typedef struct qccl_config {
  int64_t timeout_ms;
  size_t staging_bytes;
  size_t gpu_staging_bytes;
  size_t chunk_bytes;
  /// 1 lets calls of any size be compressed.
  size_t exact_below_bytes;
  /// In bits a second.
  double link_speed;
  int64_t round_trip_us;
  const char* host;
  bool no_shared_memory;
  bool deferred;
  /// A QCCL_LOSSLESS_ constant.
  int lossless;
  void (*on_gpu_failure)(const char* message);
} qccl_config;

/// Writes a transport for each of `ranks` threads of this process.
qccl_status qccl_local_transports(int ranks, qccl_transport** transports);

/// Shared memory alone, for ranks of one host, which meet over `bootstrap` and call this together.
qccl_status qccl_shm_transport(qccl_transport* bootstrap, const qccl_config* config,
                               qccl_transport** transport);

/// For a transport that was never used.
void qccl_transport_destroy(qccl_transport* transport);

/// All ranks of the transport make theirs together.
qccl_status qccl_comm_create(qccl_transport* transport, const qccl_config* config,
                             qccl_comm** comm);

/// Groups the ranks by color, ordered by key and then by rank. A negative color gives NULL.
qccl_status qccl_comm_split(qccl_comm* comm, int color, int key, qccl_comm** group);

/// Finishes the calls in flight first.
void qccl_comm_destroy(qccl_comm* comm);

/// These three give -1 for NULL.
int qccl_comm_rank(const qccl_comm* comm);
int qccl_comm_size(const qccl_comm* comm);
/// As given or measured. It is 0 if no message crosses a network, and on NCCL.
int64_t qccl_comm_round_trip_us(const qccl_comm* comm);

/// On NCCL, waits for this rank's calls and returns the error of any that failed.
qccl_status qccl_comm_synchronize(qccl_comm* comm);

/// Returns the error of a failure that has been found, without waiting. Any thread may call it.
qccl_status qccl_comm_check(const qccl_comm* comm);

/// Fails the pending and later calls of all ranks. Any thread may call it. `reason` may be NULL.
void qccl_comm_abort(qccl_comm* comm, const char* reason);

/// This rank's totals over the successful calls of one collective that named one format.
typedef struct qccl_counter {
  char collective[24];
  char format[24];
  uint64_t calls;
  /// The size of each call's largest buffer.
  uint64_t logical_bytes;
  /// What this rank sent, headers included.
  uint64_t wire_bytes;
  /// How much more it would have sent without the lossless stage.
  int64_t saved_bytes;
  int64_t nanoseconds;
  /// The calls that named a format and travelled exact all the same, by reason.
  struct {
    uint64_t dtype, op, size, link;
  } exact;
} qccl_counter;

/// Writes up to `capacity` counters. `count` gets the number that there are, which may be more.
qccl_status qccl_comm_stats(const qccl_comm* comm, qccl_counter* counters, size_t capacity,
                            size_t* count);
qccl_status qccl_comm_reset_stats(qccl_comm* comm);

/// Keeps every rank's weights equal to those of one rank, as in docs/weights.md.
typedef struct qccl_weight_sync qccl_weight_sync;

typedef struct qccl_sync_report {
  /// All that the source broadcast.
  size_t sent_bytes;
  /// The weights that went whole, because some rank did not hold the last update's.
  size_t mended_bytes;
} qccl_sync_report;

qccl_status qccl_weight_sync_create(qccl_weight_sync** sync);
/// A collective, after which this rank's weights have the bits of `source`'s. `report` may be NULL.
qccl_status qccl_weight_sync_update(qccl_weight_sync* sync, qccl_comm* comm,
                                    const qccl_weight* weights, size_t count, int source,
                                    const qccl_gpu* gpu, qccl_sync_report* report);
void qccl_weight_sync_destroy(qccl_weight_sync* sync);

#ifdef __cplusplus
}
#endif
