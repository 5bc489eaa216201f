#include <mpi.h>

#include <cmath>
#include <cstdio>
#include <qccl/mpi.hpp>
#include <qccl/qccl.hpp>
#include <vector>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  qccl::Communicator comm{qccl::mpi_transport(MPI_COMM_WORLD)};

  // Rank 0 holds sin(i), and rank 1 holds 2 sin(i).
  std::vector<float> values(1'000'000);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>((comm.rank() + 1) * std::sin(i));
  }

  comm.all_reduce(values, {.op = qccl::Op::avg, .format = qccl::int8});

  if (comm.rank() == 0) {
    for (int i = 0; i < 4; ++i) {
      std::printf("values[%d] is %.3f, and the true mean is %.3f\n", i, values[i],
                  (comm.size() + 1) / 2.0 * std::sin(i));
    }
  }
  MPI_Finalize();
}
