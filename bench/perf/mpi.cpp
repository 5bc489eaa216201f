// Ranks started by mpirun, and MPI's collectives as the baseline. An MPI error ends the job.

#include "qccl/mpi.hpp"

#include <mpi.h>

#include <atomic>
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
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host_);
    MPI_Aint bytes = rank_ == 0 ? sizeof(Count) : 0;
    int unit = 1;
    MPI_Win_allocate_shared(bytes, unit, MPI_INFO_NULL, host_, &arrivals_, &window_);
    MPI_Win_shared_query(window_, 0, &bytes, &unit, &arrivals_);
    if (rank_ == 0) new (arrivals_) Count(0);
    int neighbours = 0;
    MPI_Comm_size(host_, &neighbours);
    if (neighbours != size_) arrivals_ = nullptr;
    MPI_Barrier(MPI_COMM_WORLD);
  }

  ~MpiWorld() override {
    MPI_Win_free(&window_);
    MPI_Comm_free(&host_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  // Ranks leave MPI's barrier up to a one-way delay apart, which a timing would count. So ranks of
  // one machine meet in memory, whatever link their messages take.
  void barrier() override {
    if (arrivals_ == nullptr) return static_cast<void>(MPI_Barrier(MPI_COMM_WORLD));
    const std::uint64_t all = ((*arrivals_)++ / size_ + 1) * size_;
    while (*arrivals_ < all) {
      int found = 0;  // A peer may still need MPI to make progress here.
      MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    }
  }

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
  using Count = std::atomic<std::uint64_t>;

  int rank_ = 0;
  int size_ = 1;
  MPI_Comm host_ = MPI_COMM_NULL;
  MPI_Win window_ = MPI_WIN_NULL;
  /// Null unless all ranks are on one machine.
  Count* arrivals_ = nullptr;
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

// With `started`, only starts the call and adds its requests there.
int run_plain(const PlainCall& call, int rank, int ranks, std::vector<MPI_Request>* started) {
  if (!std::in_range<int>(call.count)) refuse("MPI cannot count {} elements", call.count);
  const int count = static_cast<int>(call.count);
  MPI_Datatype type = with_plain_type(call.dtype, [](auto value) { return mpi_type(value); });
  MPI_Op op = mpi_op(call.op);
  const auto run = [&](auto blocking, auto start, auto... arguments) {
    return started != nullptr ? start(arguments..., MPI_COMM_WORLD, &started->emplace_back())
                              : blocking(arguments..., MPI_COMM_WORLD);
  };
  void* const in = call.input;
  void* const out = call.output;
  const int next = (rank + 1) % ranks;
  const int previous = (rank + ranks - 1) % ranks;
  switch (call.collective) {
    case Collective::all_reduce:
      return run(MPI_Allreduce, MPI_Iallreduce, in, out, count, type, op);
    case Collective::reduce:
      return run(MPI_Reduce, MPI_Ireduce, in, out, count, type, op, call.root);
    case Collective::reduce_scatter:
      return run(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in, out, count, type, op);
    case Collective::all_gather:
      return run(MPI_Allgather, MPI_Iallgather, in, count, type, out, count, type);
    case Collective::all_to_all:
      return run(MPI_Alltoall, MPI_Ialltoall, in, count, type, out, count, type);
    case Collective::broadcast:
      return run(MPI_Bcast, MPI_Ibcast, rank == call.root ? in : out, count, type, call.root);
    case Collective::send:
      if (started == nullptr) {
        return MPI_Sendrecv(in, count, type, next, 0, out, count, type, previous, 0, MPI_COMM_WORLD,
                            MPI_STATUS_IGNORE);
      }
      MPI_Irecv(out, count, type, previous, 0, MPI_COMM_WORLD, &started->emplace_back());
      return MPI_Isend(in, count, type, next, 0, MPI_COMM_WORLD, &started->emplace_back());
    default:
      return run(MPI_Barrier, MPI_Ibarrier);
  }
}

void run_all(std::span<const PlainCall> calls, int rank, int ranks) {
  if (calls.size() == 1) return static_cast<void>(run_plain(calls[0], rank, ranks, nullptr));
  std::vector<MPI_Request> started;
  for (const PlainCall& call : calls) run_plain(call, rank, ranks, &started);
  MPI_Waitall(static_cast<int>(started.size()), started.data(), MPI_STATUSES_IGNORE);
}

int run(bool threaded, const RankMain& rank_main) {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  int status = EXIT_FAILURE;
  {
    MpiWorld world;
    status = rank_main(world);
  }
  MPI_Finalize();
  return status;
}

Contenders connect(World& world, const Settings& /*settings*/) {
  return {mpi_transport(MPI_COMM_WORLD), "MPI",
          [&world](auto calls) { run_all(calls, world.rank(), world.size()); }};
}

}  // namespace

int (*const run_mpi)(bool, const RankMain&) = run;
const Connect connect_mpi = connect;

}  // namespace qccl::perf
