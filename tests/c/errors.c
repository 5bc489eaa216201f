#include "harness.h"

/// Rank 1 passes `bad` in every way. Both ranks must get the error, and neither may be left
/// waiting.
static void both_refuse(qccl_comm* comm, int rank, const char* text, const qccl_tensor* bad,
                        size_t count, const qccl_options* options) {
  float data[2] = {1, 2};
  const qccl_tensor good = {data, QCCL_FLOAT32, 2};
  const qccl_tensor* mine = rank == 1 && (bad != NULL || options == NULL) ? bad : &good;
  if (rank == 0) count = 1, options = NULL;

  FAILS(ARGUMENT, text, qccl_all_reduce(comm, mine, count, &good, 1, options, NULL));
  qccl_request* request;
  OK(qccl_all_reduce(comm, &good, 1, mine, count, options, &request));
  FAILS(ARGUMENT, text, qccl_wait(request));
  FAILS(ARGUMENT, text, qccl_reduce(comm, &good, 1, mine, count, 1, options, NULL));
  HOLDS(float, data, 1, 2);
}

static void bad_arguments(qccl_comm* comm, int rank) {
  float x[2] = {0};
  const int64_t two[] = {2};
  const struct {
    const char* text;
    qccl_tensor tensor;
  } cases[] = {
      {"null pointer", {NULL, QCCL_FLOAT32, 2}},
      {"unknown dtype", {x, 256 + QCCL_FLOAT32, 2}},
      {"unknown dtype", {x, -1, 2}},
      {"unknown device", {x, QCCL_FLOAT32, 2, .device = 256}},
      {"negative size", {x, QCCL_FLOAT32, -2}},
      {"negative number of dimensions", {x, QCCL_FLOAT32, 2, -1, two}},
      {"no shape", {x, QCCL_FLOAT32, 2, 1}},
      {"does not match its shape", {x, QCCL_FLOAT32, 3, 1, two}},
      {"does not match its shape", {x, QCCL_FLOAT32, .shape = two}},
      {"more than 16 dimensions", {x, QCCL_FLOAT32, 2, 17, two}},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
    both_refuse(comm, rank, cases[i].text, &cases[i].tensor, 1, NULL);
  }
  both_refuse(comm, rank, "null pointer", NULL, 1, NULL);
  both_refuse(comm, rank, "more than 2^20", FLOATS(x, 2), (size_t)-1, NULL);
  both_refuse(comm, rank, "int9", NULL, 1, &(qccl_options){.format = "int9"});
  both_refuse(comm, rank, "the op", NULL, 1, &(qccl_options){.op = 256});

  const qccl_options* misspelt = rank == 1 ? &(qccl_options){.format = "int9"} : NULL;
  FAILS(ARGUMENT, "int9", qccl_broadcast(comm, NULL, 0, FLOATS(x, 0), 1, 0, misspelt, NULL));
  FAILS(ARGUMENT, "int9",
        (rank == 0 ? qccl_send : qccl_recv)(comm, FLOATS(x, 2), 1, 1 - rank, misspelt, NULL));

  qccl_comm* group = comm;
  FAILS(ARGUMENT, "result is null", qccl_comm_split(comm, 0, 0, rank == 0 ? &group : NULL));
  EXPECT(rank == 1 || group == NULL);

  int8_t codes[2] = {0};
  qccl_quantized q = {{codes, QCCL_INT8, 2}, {&(float){1}, QCCL_FLOAT32, 1}};
  qccl_list* list;
  FAILS(ARGUMENT, "result is null", qccl_all_gather_new(comm, &q, NULL, rank == 0 ? &list : NULL));
  FAILS(ARGUMENT, "int9", qccl_broadcast_quantized(comm, &q, 1, 0, misspelt, NULL));
  FAILS(ARGUMENT, "unknown device",
        rank == 0 ? qccl_send_quantized(comm, &q, 1, 1, NULL, NULL)
                  : qccl_recv_new(comm, 0, 7, NULL, &list));
  FAILS(ARGUMENT, "null pointer",
        qccl_all_reduce_dequantized(comm, rank == 0 ? &q : NULL, FLOATS(x, 2), 1, NULL, NULL));
  FAILS(ARGUMENT, "result is null", qccl_dispatch(comm, &q, 1, 0, NULL, rank == 0 ? &list : NULL));
  FAILS(ARGUMENT, "not unknown",
        qccl_dispatch(comm, &q, 1, rank * (256 + QCCL_FLOAT32), NULL, &list));
  FAILS(ARGUMENT, "int9", qccl_all_to_all_dequantized(comm, &q, FLOATS(x, 2), 1, misspelt, NULL));
  FAILS(ARGUMENT, "int9",
        qccl_reduce_scatter_dequantized(comm, &q, FLOATS(x, 1), 1, misspelt, NULL));
  q.blocks.axis = rank;
  FAILS(ARGUMENT, "per_axis", qccl_broadcast_quantized(comm, &q, 1, 0, NULL, NULL));
  q.blocks.axis = 0;
  q.zero_point.dims = -rank;
  FAILS(ARGUMENT, "negative number", qccl_broadcast_quantized(comm, &q, 1, 0, NULL, NULL));
  OK(qccl_barrier(comm, NULL));
}

static void an_abort(qccl_comm* comm, int rank) {
  // Once this has arrived, both ranks have connected. The abort may overtake the send's end.
  float x = 0;
  const qccl_status sent =
      (rank == 0 ? qccl_send : qccl_recv)(comm, FLOATS(&x, 1), 1, 1 - rank, NULL, NULL);
  EXPECT(sent == QCCL_OK || rank == 0);
  if (rank == 1) qccl_comm_abort(comm, "a test said so");
  FAILS(TRANSPORT, rank == 1 ? "a test said so" : "", qccl_barrier(comm, NULL));
  FAILS(TRANSPORT, "closed", qccl_comm_check(comm));
}

static void a_missing_rank(void) {
  qccl_transport* transports[2];
  qccl_comm* comm;
  OK(qccl_local_transports(2, transports));
  FAILS(TIMEOUT, "after 20 ms",
        qccl_comm_create(transports[0], &(qccl_config){.timeout_ms = 20}, &comm));
  EXPECT(comm == NULL);
  qccl_transport_destroy(transports[1]);
}

static void null_handles(void) {
  qccl_transport *transport, *shared;
  qccl_comm* comm;
  FAILS(ARGUMENT, "communicator is null", qccl_barrier(NULL, NULL));
  FAILS(ARGUMENT, "transport is null", qccl_comm_create(NULL, NULL, &comm));
  FAILS(ARGUMENT, "transports is null", qccl_local_transports(1, NULL));
  OK(qccl_local_transports(1, &transport));
  OK(qccl_shm_transport(transport, NULL, &shared));
  FAILS(ARGUMENT, "result is null", qccl_comm_create(shared, NULL, NULL));
  OK(qccl_wait(NULL));
  qccl_list_destroy(NULL);
}

void test_errors(void) {
  on_two_ranks(&(qccl_config){.timeout_ms = 60000}, bad_arguments);
  on_two_ranks(NULL, an_abort);
  a_missing_rank();
  null_handles();
}
