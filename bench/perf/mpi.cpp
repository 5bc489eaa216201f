// Ranks started by mpirun, and MPI's collectives as the baseline. An MPI error ends the job.

#include "qccl/mpi.hpp"

#include <mpi.h>

#include <cstdlib>
#include <numeric>
#include <utility>

#include "contenders.hpp"
#include "refuse.hpp"

namespace qccl::perf {
namespace {

class MpiWorld final : public World {
 public:
  MpiWorld() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }

  std::vector<std::string> exchange(std::string_view message) override {
    const int length = static_cast<int>(message.size());
    std::vector<int> lengths(size_);
    std::vector<int> starts(size_);
    MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, MPI_COMM_WORLD);
    std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
    std::string all(starts.back() + lengths.back(), '\0');
    MPI_Allgatherv(message.data(), length, MPI_CHAR, all.data(), lengths.data(), starts.data(),
                   MPI_CHAR, MPI_COMM_WORLD);
    std::vector<std::string> messages(size_);
    for (int rank = 0; rank < size_; ++rank)
      messages[rank].assign(all, starts[rank], lengths[rank]);
    return messages;
  }

  [[noreturn]] void abort() override {
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    std::_Exit(EXIT_FAILURE);
  }

 private:
  int rank_ = 0;
  int size_ = 1;
};

MPI_Datatype mpi_type(float /*value*/) { return MPI_FLOAT; }
MPI_Datatype mpi_type(double /*value*/) { return MPI_DOUBLE; }
MPI_Datatype mpi_type(std::uint8_t /*value*/) { return MPI_UINT8_T; }
MPI_Datatype mpi_type(std::uint16_t /*value*/) { return MPI_UINT16_T; }
MPI_Datatype mpi_type(std::uint32_t /*value*/) { return MPI_UINT32_T; }
MPI_Datatype mpi_type(std::uint64_t /*value*/) { return MPI_UINT64_T; }

MPI_Op mpi_op(Op op) {
  switch (op) {
    case Op::min:
      return MPI_MIN;
    case Op::max:
      return MPI_MAX;
    case Op::product:
      return MPI_PROD;
    default:
      return MPI_SUM;
  }
}

int run_plain(const PlainCall& call, int rank, int ranks) {
  if (!std::in_range<int>(call.count)) refuse("MPI cannot count {} elements", call.count);
  const int count = static_cast<int>(call.count);
  MPI_Datatype type = with_plain_type(call.dtype, [](auto value) { return mpi_type(value); });
  MPI_Op op = mpi_op(call.op);
  MPI_Comm comm = MPI_COMM_WORLD;
  switch (call.collective) {
    case Collective::all_reduce:
      return MPI_Allreduce(call.input, call.output, count, type, op, comm);
    case Collective::reduce:
      return MPI_Reduce(call.input, call.output, count, type, op, call.root, comm);
    case Collective::reduce_scatter:
      return MPI_Reduce_scatter_block(call.input, call.output, count, type, op, comm);
    case Collective::all_gather:
      return MPI_Allgather(call.input, count, type, call.output, count, type, comm);
    case Collective::all_to_all:
      return MPI_Alltoall(call.input, count, type, call.output, count, type, comm);
    case Collective::broadcast:
      return MPI_Bcast(rank == call.root ? call.input : call.output, count, type, call.root, comm);
    case Collective::send:
      return MPI_Sendrecv(call.input, count, type, (rank + 1) % ranks, 0, call.output, count, type,
                          (rank + ranks - 1) % ranks, 0, comm, MPI_STATUS_IGNORE);
    default:
      return MPI_Barrier(comm);
  }
}

int run(bool threaded, const RankMain& rank_main) {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  MpiWorld world;
  const int status = rank_main(world);
  MPI_Finalize();
  return status;
}

Contenders connect(World& world, const Settings& /*settings*/) {
  return {mpi_transport(MPI_COMM_WORLD), "MPI",
          [&world](const PlainCall& call) { run_plain(call, world.rank(), world.size()); }};
}

}  // namespace

int (*const run_mpi)(bool, const RankMain&) = run;
const Connect connect_mpi = connect;

}  // namespace qccl::perf
