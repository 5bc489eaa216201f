#include "harness.h"

/// Two rows of two codes, with a scale for each row.
typedef struct {
  int8_t codes[4];
  float scales[2];
} Matrix;

static qccl_quantized view_of(Matrix* matrix) {
  static const int64_t shape[] = {2, 2};
  return (qccl_quantized){.data = {matrix->codes, QCCL_INT8, .dims = 2, .shape = shape},
                          .scale = {matrix->scales, QCCL_FLOAT32, 2},
                          .blocks = {.per_axis = true}};
}

#define SAME(a, b) EXPECT(memcmp(&(a), &(b), sizeof(Matrix)) == 0)

/// Their values are {1, 2, 6, 8} and {20, 24, 56, 64}.
static const Matrix matrices[2] = {{{1, 2, 3, 4}, {1, 2}}, {{5, 6, 7, 8}, {4, 8}}};

static void into_codes(qccl_comm* comm, int rank) {
  Matrix mine = matrices[rank], got[2];
  const qccl_quantized in = view_of(&mine), out[2] = {view_of(&got[0]), view_of(&got[1])};

  OK(qccl_all_gather_quantized(comm, &in, 1, out, 2, NULL, NULL));
  SAME(got[0], matrices[0]);
  SAME(got[1], matrices[1]);
  OK(qccl_broadcast_quantized(comm, &out[rank], 1, 1, NULL, NULL));
  SAME(got[rank], matrices[1]);

  qccl_request* request;
  OK(qccl_recv_quantized(comm, &out[1], 1, 1 - rank, NULL, &request));
  OK(qccl_send_quantized(comm, &in, 1, 1 - rank, NULL, NULL));
  OK(qccl_wait(request));
  SAME(got[1], matrices[1 - rank]);

  OK(qccl_all_reduce_quantized(comm, &in, &out[0], NULL, NULL));
  const float last = got[0].codes[3] * got[0].scales[1];
  EXPECT(last > 71.5F && last < 72.5F);

  OK(qccl_all_to_all_quantized(comm, &in, 1, out, 1, NULL, NULL));
  const Matrix rows[2] = {{{1, 2, 5, 6}, {1, 4}}, {{3, 4, 7, 8}, {2, 8}}};
  SAME(got[0], rows[rank]);
}

static void into_floats(qccl_comm* comm, int rank) {
  Matrix mine = matrices[rank];
  const qccl_quantized in = view_of(&mine);
  float out[8];

  OK(qccl_all_gather_dequantized(comm, &in, FLOATS(out, 8), 1, NULL, NULL));
  HOLDS(float, out, 1, 2, 6, 8, 20, 24, 56, 64);
  OK(qccl_all_reduce_dequantized(comm, &in, FLOATS(out, 4), 1, NULL, NULL));
  HOLDS(float, out, 21, 26, 62, 72);
  OK(qccl_broadcast_dequantized(comm, rank == 1 ? &in : NULL, FLOATS(out, 4), 1, 1, NULL, NULL));
  HOLDS(float, out, 20, 24, 56, 64);
  OK(rank == 0 ? qccl_send_quantized(comm, &in, 1, 1, NULL, NULL)
               : qccl_recv_dequantized(comm, FLOATS(out, 4), 1, 0, NULL, NULL));
  EXPECT(out[3] == (rank == 0 ? 64 : 8));
  OK(qccl_reduce_scatter_dequantized(comm, &in, FLOATS(out, 2), 1, NULL, NULL));
  EXPECT(out[1] == (rank == 0 ? 26 : 72));
  OK(qccl_all_to_all_dequantized(comm, &in, FLOATS(out, 4), 1, NULL, NULL));
  EXPECT(out[0] == (rank == 0 ? 1 : 6) && out[3] == (rank == 0 ? 24 : 64));
}

static void into_new_tensors(qccl_comm* comm, int rank) {
  Matrix mine = matrices[rank];
  const qccl_quantized in = view_of(&mine);
  qccl_list* list = NULL;
  float out[4];

  OK(qccl_all_gather_new(comm, &in, NULL, &list));
  EXPECT(list->count == 2 && list->rows == NULL && list->tensors[1].blocks.per_axis);
  OK(qccl_dequantize(&list->tensors[1], FLOATS(out, 4), NULL));
  HOLDS(float, out, 20, 24, 56, 64);
  qccl_list_destroy(list);

  if (rank == 0) {
    OK(qccl_send_quantized(comm, &in, 1, 1, NULL, NULL));
  } else {
    OK(qccl_recv_new(comm, 0, QCCL_CPU, NULL, &list));
    HOLDS(int8_t, list->tensors[0].data.data, 1, 2, 3, 4);
    qccl_list_destroy(list);
  }

  // Rank 0 gets three rows, and rank 1 one.
  const size_t counts[2][2] = {{1, 1}, {2, 0}};
  const qccl_options options = {.send_counts = counts[rank]};
  OK(qccl_dispatch(comm, &in, 1, QCCL_FLOAT32, &options, &list));
  EXPECT(list->count == 1 && list->rows[0] == 1 && list->rows[1] == counts[1][rank]);
  if (rank == 0) HOLDS(float, list->tensors[0].data.data, 1, 2, 20, 24, 56, 64);
  qccl_list_destroy(list);
}

void test_quantized(void) {
  on_two_ranks(NULL, into_codes);
  on_two_ranks(NULL, into_floats);
  on_two_ranks(NULL, into_new_tensors);
}
