#include "harness.h"

static void dense_calls(qccl_comm* comm, int rank) {
  const float base = 10.0F * (float)rank;
  float in[4] = {base + 1, base + 2, base + 3, base + 4}, out[8] = {0};

  OK(qccl_all_reduce(comm, FLOATS(in, 4), 1, FLOATS(out, 4), 1, NULL, NULL));
  HOLDS(float, out, 12, 14, 16, 18, 0);
  OK(qccl_reduce(comm, FLOATS(in, 4), 1, FLOATS(out, 4), rank, 1,
                 &(qccl_options){.op = QCCL_PRODUCT}, NULL));
  EXPECT(out[3] == (rank == 1 ? 56 : 18));
  const qccl_options uneven = {.op = QCCL_AVG, .send_counts = (size_t[]){3, 1}};
  OK(qccl_reduce_scatter(comm, FLOATS(in, 4), 1, FLOATS(out, 3 - 2 * rank), 1, &uneven, NULL));
  EXPECT(out[0] == (rank == 0 ? 6 : 9));
  OK(qccl_all_gather(comm, FLOATS(in, 1 + rank), 1, FLOATS(out, 3), 1,
                     &(qccl_options){.recv_counts = (size_t[]){1, 2}}, NULL));
  HOLDS(float, out, 1, 11, 12);
  OK(qccl_all_to_all(comm, FLOATS(in, 4), 1, FLOATS(out, 4), 1, NULL, NULL));
  EXPECT(out[1] == 2 + 2 * rank && out[2] == 11 + 2 * rank);
  OK(qccl_broadcast(comm, rank == 1 ? FLOATS(in, 4) : NULL, rank, FLOATS(out, 4), 1, 1, NULL,
                    NULL));
  HOLDS(float, out, 11, 12, 13, 14);

  // A transposed matrix, into a list of two.
  const qccl_tensor transposed = {in, QCCL_FLOAT32, .dims = 2, .shape = (int64_t[]){2, 2},
                                  .strides = (int64_t[]){1, 2}};
  const qccl_tensor halves[] = {{out + 2, QCCL_FLOAT32, 2}, {out, QCCL_FLOAT32, 2}};
  OK(qccl_all_reduce(comm, &transposed, 1, halves, 2, &(qccl_options){.op = QCCL_MIN}, NULL));
  HOLDS(float, out, 2, 4, 1, 3);
  OK(qccl_all_reduce(comm, &transposed, 1, halves, 2, &(qccl_options){.op = QCCL_MAX}, NULL));
  HOLDS(float, out, 12, 14, 11, 13);

  qccl_request *receive, *barrier;
  bool done = true;
  OK(qccl_recv(comm, FLOATS(out, 4), 1, 1 - rank, NULL, &receive));
  OK(qccl_test(receive, &done));
  EXPECT(!done);
  OK(qccl_barrier(comm, &barrier));
  OK(qccl_wait(barrier));
  OK(qccl_send(comm, FLOATS(in, 4), 1, 1 - rank, NULL, NULL));
  while (!done) OK(qccl_test(receive, &done));
  EXPECT(out[0] == 11 - base);
  OK(qccl_wait(receive));

  qccl_comm *reversed, *alone;
  OK(qccl_comm_split(comm, 0, -rank, &reversed));
  OK(qccl_comm_split(comm, rank - 1, 0, &alone));
  EXPECT(qccl_comm_rank(reversed) == 1 - rank && qccl_comm_size(alone) == (rank == 0 ? -1 : 1));
  qccl_comm_destroy(reversed);
  qccl_comm_destroy(alone);
  OK(qccl_comm_synchronize(comm));
  OK(qccl_comm_check(comm));
}

enum { side = 64, count = side * side };

static float distance(float a, float b) { return a > b ? a - b : b - a; }

/// The largest error in the mean of `steps` lossy averages of one matrix.
static float error_of_mean(qccl_comm* comm, const qccl_options* options, int steps) {
  float in[count], out[count], mean[count] = {0}, worst = 0;
  for (int i = 0; i < count; ++i) in[i] = (float)(i * 37 % 101) / 100 * (i % side ? 1 : 50);
  const int64_t shape[] = {side, side};
  const qccl_tensor input = {in, QCCL_FLOAT32, count, 2, shape};
  const qccl_tensor output = {out, QCCL_FLOAT32, count, 2, shape};
  for (int step = 0; step < steps; ++step) {
    OK(qccl_all_reduce(comm, &input, 1, &output, 1, options, NULL));
    for (int i = 0; i < count; ++i) mean[i] += out[i] / (float)steps;
  }
  for (int i = 0; i < count; ++i) {
    if (distance(mean[i], in[i]) > worst) worst = distance(mean[i], in[i]);
  }
  return worst;
}

static void lossy_calls(qccl_comm* comm, int rank) {
  (void)rank;
  qccl_options options = {.op = QCCL_AVG, .format = "int8"};
  const float plain = error_of_mean(comm, &options, 1);
  EXPECT(plain > 0.05F && plain < 2 * 50.0F / 254);
  options.uncounted = true;
  int32_t whole = 1;
  const qccl_tensor integer = {&whole, QCCL_INT32, 1};
  OK(qccl_all_reduce(comm, &integer, 1, &integer, 1, &(qccl_options){.format = "int8"}, NULL));

  OK(qccl_feedback_create(NULL, 0, &options.feedback));
  EXPECT(error_of_mean(comm, &options, 20) < plain / 4);
  void *saved, *again;
  size_t bytes;
  OK(qccl_feedback_save(options.feedback, &saved, &bytes));
  EXPECT(bytes == 24 + 4 * count);
  qccl_feedback_destroy(options.feedback);
  FAILS(ARGUMENT, "feedback", qccl_feedback_load(saved, bytes - 1, &options.feedback));
  OK(qccl_feedback_load(saved, bytes, &options.feedback));
  OK(qccl_feedback_save(options.feedback, &again, &bytes));
  EXPECT(memcmp(saved, again, bytes) == 0);
  free(again);
  OK(qccl_feedback_values(options.feedback, &again, &bytes));
  EXPECT(bytes == 4 * count && memcmp((char*)saved + 24, again, bytes) == 0);
  EXPECT(qccl_comm_round_trip_us(comm) == 0);
  free(saved);
  free(again);
  qccl_feedback_destroy(options.feedback);

  float residual[count] = {0};
  OK(qccl_feedback_create(residual, count, &options.feedback));
  error_of_mean(comm, &options, 1);
  EXPECT(residual[1] != 0);
  qccl_feedback_destroy(options.feedback);
  options.feedback = NULL;

  OK(qccl_equalizer_create(&(qccl_equalizer_tensor){.format = "exact"}, 1, &options.equalizer));
  EXPECT(error_of_mean(comm, &options, 1) == 0);
  qccl_equalizer_destroy(options.equalizer);

  qccl_counter counter;
  size_t counters;
  OK(qccl_comm_stats(comm, &counter, 1, &counters));
  EXPECT(counters == 1 && counter.calls == 2 && counter.exact.dtype == 1 &&
         counter.exact.size == 0);
  EXPECT(strcmp(counter.collective, "all_reduce") == 0 && strcmp(counter.format, "int8") == 0);
  EXPECT(counter.logical_bytes == 4 * count + 4 && counter.nanoseconds > 0);
  EXPECT(counter.wire_bytes > count && counter.wire_bytes < count * 5 / 4);
  OK(qccl_comm_reset_stats(comm));
  OK(qccl_comm_stats(comm, NULL, 0, &counters));
  EXPECT(counters == 0);
}

static void weight_sync(qccl_comm* comm, int rank) {
  float w[3] = {(float)rank, 2, 3};
  const qccl_weight weights[] = {{"w", {w, QCCL_FLOAT32, 3}}, {"w", {w, QCCL_FLOAT32, 3}}};
  qccl_weight_sync* sync;
  qccl_sync_report report = {0};
  OK(qccl_weight_sync_create(&sync));
  FAILS(ARGUMENT, "two weights are named",
        qccl_weight_sync_update(sync, comm, weights, 1 + rank, 1, NULL, NULL));
  OK(qccl_weight_sync_update(sync, comm, weights, 1, 1, NULL, &report));
  HOLDS(float, w, 1, 2, 3);
  EXPECT(report.sent_bytes > 0);
  qccl_weight_sync_destroy(sync);
}

void test_collectives(void) {
  on_two_ranks(NULL, dense_calls);
  on_two_ranks(&(qccl_config){.exact_below_bytes = 1, .lossless = QCCL_LOSSLESS_NEVER},
               lossy_calls);
  on_two_ranks(NULL, weight_sync);
}
