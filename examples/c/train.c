// Data-parallel training of a 784-32-10 perceptron on Fashion-MNIST, in C99.
//
// usage: mpirun -n 2 ./train [FORMAT [DATA_DIRECTORY]]

#include <math.h>
#include <qccl/qccl_mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { pixels = 28 * 28, hidden = 32, classes = 10, batch = 50 };

typedef struct {
  float w1[pixels][hidden], b1[hidden], w2[hidden][classes], b2[classes];
} Model;
enum { parameters = sizeof(Model) / sizeof(float) };

/// The same values by layer, and as one array.
typedef union {
  Model model;
  float flat[parameters];
} Parameters;

typedef struct {
  int count;
  unsigned char *images, *labels;
} Dataset;

static void fail(const char* message, const char* detail) {
  fprintf(stderr, "train: %s%s\n", message, detail);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void check(qccl_status status) {
  if (status != QCCL_OK) fail(qccl_last_error(), "");
}

/// The `bytes` that follow the header of a compressed IDX file.
static unsigned char* read_idx(const char* directory, const char* name, int header, int bytes) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s-ubyte.gz", directory, name);
  unsigned char* data = malloc(bytes);
  gzFile file = gzopen(path, "rb");
  if (!data || !file || gzseek(file, header, SEEK_SET) < 0 || gzread(file, data, bytes) != bytes) {
    fail("cannot read ", path);
  }
  gzclose(file);
  return data;
}

/// Returns the class that the model gives an image. With a `gradient`, adds that of the loss to it.
static int classify(const Model* model, const Dataset* data, int index, Model* gradient) {
  const unsigned char* image = data->images + (size_t)index * pixels;
  float h[hidden], logits[classes];
  memcpy(h, model->b1, sizeof h);
  for (int i = 0; i < pixels; ++i) {
    const float x = image[i] / 255.0F;
    for (int j = 0; j < hidden; ++j) h[j] += x * model->w1[i][j];
  }
  memcpy(logits, model->b2, sizeof logits);
  for (int j = 0; j < hidden; ++j) {
    h[j] = fmaxf(h[j], 0);
    for (int k = 0; k < classes; ++k) logits[k] += h[j] * model->w2[j][k];
  }
  int best = 0;
  for (int k = 1; k < classes; ++k) best = logits[k] > logits[best] ? k : best;
  if (gradient == NULL) return best;

  float error[classes], total = 0, back[hidden] = {0};
  for (int k = 0; k < classes; ++k) total += error[k] = expf(logits[k] - logits[best]);
  for (int k = 0; k < classes; ++k) {
    error[k] = error[k] / total - (k == data->labels[index]);
    gradient->b2[k] += error[k];
    for (int j = 0; j < hidden; ++j) {
      gradient->w2[j][k] += h[j] * error[k];
      back[j] += h[j] > 0 ? model->w2[j][k] * error[k] : 0;
    }
  }
  for (int j = 0; j < hidden; ++j) gradient->b1[j] += back[j];
  for (int i = 0; i < pixels; ++i) {
    const float x = image[i] / 255.0F;
    for (int j = 0; j < hidden; ++j) gradient->w1[i][j] += x * back[j];
  }
  return best;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const char* format = argc > 1 ? argv[1] : "int8";
  const char* from = argc > 2 ? argv[2] : "/usr/share/datasets/fashion-mnist";
  const Dataset train = {60000, read_idx(from, "train-images-idx3", 16, 60000 * pixels),
                         read_idx(from, "train-labels-idx1", 8, 60000)};
  const Dataset test = {10000, read_idx(from, "t10k-images-idx3", 16, 10000 * pixels),
                        read_idx(from, "t10k-labels-idx1", 8, 10000)};

  qccl_transport* transport;
  qccl_comm* comm;
  check(qccl_mpi_transport(MPI_COMM_WORLD, &transport));
  check(qccl_comm_create(transport, NULL, &comm));
  const int rank = qccl_comm_rank(comm), ranks = qccl_comm_size(comm);

  static Parameters weights, gradient;
  const qccl_tensor w = {.data = weights.flat, .dtype = QCCL_FLOAT32, .count = parameters};
  const qccl_tensor g = {.data = gradient.flat, .dtype = QCCL_FLOAT32, .count = parameters};
  for (int i = 0; rank == 0 && i < parameters; ++i) weights.flat[i] = (rand() % 201 - 100) / 1e3F;
  check(qccl_broadcast(comm, &w, 1, &w, 1, 0, NULL, NULL));
  check(qccl_comm_reset_stats(comm));

  const qccl_options mean = {.op = QCCL_AVG, .format = format};
  const int steps = train.count / (batch * ranks);
  for (int step = 0; step < steps; ++step) {
    memset(&gradient, 0, sizeof gradient);
    const int first = (step * ranks + rank) * batch;
    for (int i = first; i < first + batch; ++i)
      classify(&weights.model, &train, i, &gradient.model);
    check(qccl_all_reduce(comm, &g, 1, &g, 1, &mean, NULL));
    const float rate = 0.3F * (float)(steps - step) / (float)steps / batch;
    for (int i = 0; i < parameters; ++i) weights.flat[i] -= rate * gradient.flat[i];
  }
  qccl_counter sent;
  size_t counters;
  check(qccl_comm_stats(comm, &sent, 1, &counters));

  // Each rank tests a share of the images, so the score is good only if all have learned.
  int32_t right = 0;
  for (int i = rank; i < test.count; i += ranks) {
    right += classify(&weights.model, &test, i, NULL) == test.labels[i];
  }
  const qccl_tensor r = {.data = &right, .dtype = QCCL_INT32, .count = 1};
  check(qccl_all_reduce(comm, &r, 1, &r, 1, NULL, NULL));
  if (rank == 0) {
    printf("%d ranks, %s: test accuracy %.1f%%; sent %.1f MB for %.1f MB of gradients\n", ranks,
           format, 100.0 * right / test.count, sent.wire_bytes / 1e6, sent.logical_bytes / 1e6);
  }
  qccl_comm_destroy(comm);
  return MPI_Finalize();
}
