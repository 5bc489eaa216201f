#include "harness.h"

#include <pthread.h>

typedef struct {
  qccl_transport* transport;
  const qccl_config* config;
  void (*body)(qccl_comm*, int);
} Rank;

static void* run_rank(void* argument) {
  const Rank* rank = argument;
  qccl_comm* comm;
  OK(qccl_comm_create(rank->transport, rank->config, &comm));
  EXPECT(qccl_comm_size(comm) == 2);
  rank->body(comm, qccl_comm_rank(comm));
  qccl_comm_destroy(comm);
  return NULL;
}

void on_two_ranks(const qccl_config* config, void (*body)(qccl_comm*, int)) {
  qccl_transport* transports[2];
  OK(qccl_local_transports(2, transports));
  Rank ranks[2] = {{transports[0], config, body}, {transports[1], config, body}};
  pthread_t other;
  EXPECT(pthread_create(&other, NULL, run_rank, &ranks[1]) == 0);
  run_rank(&ranks[0]);
  pthread_join(other, NULL);
}

int main(void) {
  test_functions();
  test_collectives();
  test_quantized();
  test_errors();
  return 0;
}
