// Two processes that meet in a directory. An error of one library must be readable from another.

#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"
#include "qccl/qccl_gloo.h"

int main(void) {
  char directory[] = "c-gloo-XXXXXX";
  EXPECT(mkdtemp(directory) != NULL);
  const pid_t child = fork();
  const int rank = child == 0;

  qccl_transport* transport;
  qccl_comm* comm;
  FAILS(ARGUMENT, "no directory", qccl_gloo_transport("missing", rank, 2, NULL, 0, &transport));
  FAILS(ARGUMENT, "rank is 2", qccl_gloo_transport(directory, 2, 2, NULL, 0, &transport));
  OK(qccl_gloo_transport(directory, rank, 2, "lo", 60000, &transport));
  OK(qccl_comm_create(transport, &(qccl_config){.no_shared_memory = true}, &comm));
  float x = (float)rank + 1;
  OK(qccl_all_reduce(comm, FLOATS(&x, 1), 1, FLOATS(&x, 1), 1, NULL, NULL));
  EXPECT(x == 3);
  qccl_comm_destroy(comm);
  if (child == 0) return 0;

  int status = -1;
  waitpid(child, &status, 0);
  char command[64];
  snprintf(command, sizeof command, "rm -r %s", directory);
  EXPECT(status == 0 && system(command) == 0);
  return 0;
}
