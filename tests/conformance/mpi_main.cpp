// The suite on MPI, a process a rank. Leading arguments, in this order: --funneled asks for
// MPI_THREAD_FUNNELED, and --mixed has pairs of ranks share memory.

#include <mpi.h>

#include <numeric>

#include "harness/world.hpp"
#include "qccl/mpi.hpp"

namespace qccl::conformance {
namespace {

std::vector<std::string> gather_texts(const std::string& text, int ranks) {
  const int length = static_cast<int>(text.size());
  std::vector<int> lengths(static_cast<std::size_t>(ranks));
  MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, MPI_COMM_WORLD);
  std::vector<int> starts(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
  std::string joined(static_cast<std::size_t>(starts.back()), '\0');
  MPI_Allgatherv(text.data(), length, MPI_CHAR, joined.data(), lengths.data(), starts.data(),
                 MPI_CHAR, MPI_COMM_WORLD);
  std::vector<std::string> texts(lengths.size());
  for (int rank = 0; rank < ranks; ++rank) texts[rank] = joined.substr(starts[rank], lengths[rank]);
  return texts;
}

int run_on_mpi(std::span<char* const> arguments) {
  const bool funneled = take_flag(arguments, "--funneled");
  const int wanted = funneled ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE;
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, wanted, &provided);

  World world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  if (take_flag(arguments, "--mixed")) world.shared_host = paired_host(world.rank);
  world.exchange = [&](const std::string& text) { return gather_texts(text, world.size); };
  world.connect = [] { return mpi_transport(MPI_COMM_WORLD); };
  const auto run = [&](const Case& each, int ranks) {
    if (ranks != world.size) return concat("  MPI has ", world.size, " ranks, not ", ranks, "\n");
    if (provided != wanted) return concat("  MPI's thread level is ", provided, "\n");
    return run_rank(each.body, world);
  };
  const int status = run_program(arguments, {.run = run, .prints = world.rank == 0});
  MPI_Finalize();
  return status;
}

}  // namespace
}  // namespace qccl::conformance

int main(int argc, char** argv) { return qccl::conformance::run_on_mpi({argv + 1, argv + argc}); }
