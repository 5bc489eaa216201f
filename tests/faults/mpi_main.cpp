// Fault trials under MPI. The program is also each of its ranks.

#include "faults/trial.hpp"
#include "qccl/mpi.hpp"

int main(int argc, char** argv) {
  using namespace qccl::faults;
  if (argc != 3 || argv[1] != std::string("--rank")) {
    const auto commands = [](const Trial& trial) {
      return std::vector<std::vector<std::string>>{
          {QCCL_MPIEXEC, "-n", std::to_string(trial.ranks), own_program(), "--rank"}};
    };
    return run_trials(argc, argv, {commands, true});
  }

  Board& board = Board::in(argv[2]);
  int level = 0, rank = 0, size = 0;
  MPI_Init_thread(&argc, &argv, board.trial.variant ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE,
                  &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size != board.trial.ranks) MPI_Abort(MPI_COMM_WORLD, 1);
  auto transport = qccl::mpi_transport(MPI_COMM_WORLD);
  play(board, rank, [&] { return std::move(transport); });
  MPI_Finalize();
}
