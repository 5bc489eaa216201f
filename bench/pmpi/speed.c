/* Times MPI's collectives under a preloaded library, in turn with MPI's own PMPI_ functions.
 *
 * usage: speed [LEAST_BYTES [MOST_BYTES [COLLECTIVE]]], where the bytes are the largest buffer's */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { all_reduce, all_gather, broadcast, reduce_scatter, all_to_all, collectives };
static const char* const names[] = {"all_reduce", "all_gather", "broadcast", "reduce_scatter",
                                    "all_to_all"};
enum { most_rounds = 15 };

static int ranks;
static float *in, *out;

static void call(int collective, int stock, int count) {
  const MPI_Comm world = MPI_COMM_WORLD;
  const int part = count / ranks;
#define CALL(name, ...) (stock ? PMPI_##name : MPI_##name)(__VA_ARGS__, world)
  if (collective == all_reduce) CALL(Allreduce, in, out, count, MPI_FLOAT, MPI_SUM);
  if (collective == all_gather) CALL(Allgather, in, part, MPI_FLOAT, out, part, MPI_FLOAT);
  if (collective == broadcast) CALL(Bcast, in, count, MPI_FLOAT, 0);
  if (collective == reduce_scatter) CALL(Reduce_scatter_block, in, out, part, MPI_FLOAT, MPI_SUM);
  if (collective == all_to_all) CALL(Alltoall, in, part, MPI_FLOAT, out, part, MPI_FLOAT);
}

/* The slowest rank's seconds for each of `calls` calls in a row. */
static double seconds_of(int collective, int stock, int count, int calls) {
  MPI_Barrier(MPI_COMM_WORLD);
  double seconds = MPI_Wtime();
  for (int i = 0; i < calls; ++i) call(collective, stock, count);
  seconds = (MPI_Wtime() - seconds) / calls;
  PMPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static void measure(int collective, long bytes, int prints) {
  const int count = (int)(bytes / (long)sizeof(float));
  for (int warm_up = 0; warm_up < 7; ++warm_up) call(collective, 0, count);
  call(collective, 1, count);
  const double once = seconds_of(collective, 1, count, 1);
  const int calls = 1 + (int)(1e-3 / (once + 1e-6)), rounds = once < 3e-3 ? most_rounds : 3;
  double times[2][most_rounds];
  for (int round = 0; round < rounds; ++round) {
    for (int stock = 0; stock < 2; ++stock) {
      times[stock][round] = seconds_of(collective, stock, count, calls);
    }
  }
  for (int stock = 0; stock < 2; ++stock) qsort(times[stock], rounds, sizeof(double), ascending);
  const double ours = 1e6 * times[0][rounds / 2], theirs = 1e6 * times[1][rounds / 2];
  if (prints) {
    printf("%-15s %10ld %12.2f %12.2f %8.2f\n", names[collective], bytes, ours, theirs,
           theirs / ours);
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const long least = argc > 1 ? atol(argv[1]) : 8, most = argc > 2 ? atol(argv[2]) : 64L << 20;
  in = malloc(most);
  out = malloc(most);
  if (least < 4 || most < least || in == NULL || out == NULL) MPI_Abort(MPI_COMM_WORLD, 2);
  srand(rank + 1);
  for (long i = 0; i < most / (long)sizeof(float); ++i) in[i] = (float)rand() / RAND_MAX - 0.5F;

  if (rank == 0) printf("collective           bytes  preloaded us       MPI us speed-up\n");
  for (int collective = 0; collective < collectives; ++collective) {
    if (argc > 3 && strcmp(argv[3], names[collective]) != 0) continue;
    for (long bytes = least; bytes <= most; bytes *= 2) measure(collective, bytes, rank == 0);
  }
  free(in);
  free(out);
  return MPI_Finalize();
}
