// MPI's collectives in qccl's terms, and the functions that take the place of MPI's own.

#include <mpi.h>

#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "pmpi/call.hpp"
#include "pmpi/connections.hpp"
#include "pmpi/datatypes.hpp"

namespace qccl::detail::pmpi {
namespace {

int all_reduce(const Call& call, const void* send, void* receive, MPI_Count count,
               MPI_Datatype type, MPI_Op op) {
  return call.reduce(Collective::all_reduce, count, type, op,
                     [&](Communicator& comm, Options options) {
                       const TensorView output = view_of(receive, count, type);
                       comm.all_reduce(send == MPI_IN_PLACE ? output : view_of(send, count, type),
                                       output, options);
                     });
}

int broadcast(const Call& call, void* data, MPI_Count count, MPI_Datatype type, int root) {
  return call.move(Collective::broadcast, count, type, [&](Communicator& comm, Options options) {
    comm.broadcast(view_of(data, count, type), root, options);
  });
}

int all_gather(const Call& call, const void* send, MPI_Count send_count, MPI_Datatype send_type,
               void* receive, MPI_Count count, MPI_Datatype type) {
  const MPI_Count total = count * call.size();
  return call.move(Collective::all_gather, total, type, [&](Communicator& comm, Options options) {
    const TensorView input = send == MPI_IN_PLACE
                                 ? view_of(receive, count, type, count * call.rank())
                                 : view_of(send, send_count, send_type);
    comm.all_gather(input, view_of(receive, total, type), options);
  });
}

template <class Count>
MPI_Count total_of(const Call& call, const Count* counts) {
  return counts != nullptr ? std::accumulate(counts, counts + call.size(), MPI_Count{0}) : 0;
}

template <class Count, class Displacement>
int all_gather_uneven(const Call& call, const void* send, MPI_Count send_count,
                      MPI_Datatype send_type, void* receive, const Count* counts,
                      const Displacement* displacements, MPI_Datatype type) {
  const MPI_Count total = displacements != nullptr ? total_of(call, counts) : 0;
  return call.move(Collective::all_gather, total, type, [&](Communicator& comm, Options options) {
    std::vector<TensorView> parts;
    std::vector<std::size_t> elements;
    for (int rank = 0; rank < call.size(); ++rank) {
      parts.push_back(view_of(receive, counts[rank], type, displacements[rank]));
      elements.push_back(parts.back().count());
    }
    options.recv_counts = elements;
    const TensorView input =
        send == MPI_IN_PLACE ? parts[call.rank()] : view_of(send, send_count, send_type);
    comm.all_gather(input, parts, options);
  });
}

int all_to_all(const Call& call, const void* send, MPI_Count send_count, MPI_Datatype send_type,
               void* receive, MPI_Count count, MPI_Datatype type) {
  const MPI_Count total = count * call.size();
  return call.move(Collective::all_to_all, total, type, [&](Communicator& comm, Options options) {
    const TensorView output = view_of(receive, total, type);
    const TensorView input =
        send == MPI_IN_PLACE ? output : view_of(send, send_count * call.size(), send_type);
    comm.all_to_all(input, output, options);
  });
}

/// `count_of` gives a rank's count.
template <class CountOf>
int reduce_scatter(const Call& call, const void* send, void* receive, MPI_Count total,
                   CountOf count_of, MPI_Datatype type, MPI_Op op) {
  const auto body = [&](Communicator& comm, Options options) {
    std::vector<std::size_t> counts(call.size());
    for (int rank = 0; rank < call.size(); ++rank) counts[rank] = count_of(rank);
    options.send_counts = counts;
    const TensorView input = view_of(send == MPI_IN_PLACE ? receive : send, total, type);
    const TensorView output = view_of(receive, count_of(call.rank()), type);
    if (send != MPI_IN_PLACE || call.rank() == 0 || output.count() == 0) {
      return comm.reduce_scatter(input, output, options);
    }
    // In place, MPI puts the result over rank 0's part and leaves the rest. qccl can overwrite only
    // a rank's own part, so the result waits elsewhere.
    const auto result = std::make_unique_for_overwrite<std::byte[]>(output.bytes());
    comm.reduce_scatter(input, view_of(result.get(), count_of(call.rank()), type), options);
    std::memcpy(receive, result.get(), output.bytes());
  };
  return call.reduce(Collective::reduce_scatter, total, type, op, body);
}

int reduce_scatter_even(const Call& call, const void* send, void* receive, MPI_Count count,
                        MPI_Datatype type, MPI_Op op) {
  const auto count_of = [&](int /*rank*/) { return count; };
  return reduce_scatter(call, send, receive, count * call.size(), count_of, type, op);
}

template <class Count>
int reduce_scatter_uneven(const Call& call, const void* send, void* receive, const Count* counts,
                          MPI_Datatype type, MPI_Op op) {
  const auto count_of = [&](int rank) { return counts[rank]; };
  return reduce_scatter(call, send, receive, total_of(call, counts), count_of, type, op);
}

template <class Ours, class Theirs, class... Arguments>
int either(Ours ours, Theirs theirs, MPI_Comm comm, Arguments... arguments) {
  const auto on_mpi = [&] { return theirs(arguments..., comm); };
  return ours(Call(comm, std::cref(on_mpi)), arguments...);
}

}  // namespace
}  // namespace qccl::detail::pmpi

using namespace qccl::detail::pmpi;

// MPIs name these functions' parameters differently.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

// MPI 4 gives each function a twin with wide counts. One rank may call either, so both are needed.
#define QCCL_DEFINE_COLLECTIVES(suffix, Count, Displacement)                                      \
  int MPI_Allreduce##suffix(const void* send, void* receive, Count count, MPI_Datatype type,      \
                            MPI_Op op, MPI_Comm comm) {                                           \
    return either(all_reduce, PMPI_Allreduce##suffix, comm, send, receive, count, type, op);      \
  }                                                                                               \
  int MPI_Bcast##suffix(void* data, Count count, MPI_Datatype type, int root, MPI_Comm comm) {    \
    return either(broadcast, PMPI_Bcast##suffix, comm, data, count, type, root);                  \
  }                                                                                               \
  int MPI_Allgather##suffix(const void* send, Count send_count, MPI_Datatype send_type,           \
                            void* receive, Count count, MPI_Datatype type, MPI_Comm comm) {       \
    return either(all_gather, PMPI_Allgather##suffix, comm, send, send_count, send_type, receive, \
                  count, type);                                                                   \
  }                                                                                               \
  int MPI_Allgatherv##suffix(                                                                     \
      const void* send, Count send_count, MPI_Datatype send_type, void* receive,                  \
      const Count* counts, const Displacement* displacements, MPI_Datatype type, MPI_Comm comm) { \
    return either(all_gather_uneven<Count, Displacement>, PMPI_Allgatherv##suffix, comm, send,    \
                  send_count, send_type, receive, counts, displacements, type);                   \
  }                                                                                               \
  int MPI_Alltoall##suffix(const void* send, Count send_count, MPI_Datatype send_type,            \
                           void* receive, Count count, MPI_Datatype type, MPI_Comm comm) {        \
    return either(all_to_all, PMPI_Alltoall##suffix, comm, send, send_count, send_type, receive,  \
                  count, type);                                                                   \
  }                                                                                               \
  int MPI_Reduce_scatter_block##suffix(const void* send, void* receive, Count count,              \
                                       MPI_Datatype type, MPI_Op op, MPI_Comm comm) {             \
    return either(reduce_scatter_even, PMPI_Reduce_scatter_block##suffix, comm, send, receive,    \
                  count, type, op);                                                               \
  }                                                                                               \
  int MPI_Reduce_scatter##suffix(const void* send, void* receive, const Count* counts,            \
                                 MPI_Datatype type, MPI_Op op, MPI_Comm comm) {                   \
    return either(reduce_scatter_uneven<Count>, PMPI_Reduce_scatter##suffix, comm, send, receive, \
                  counts, type, op);                                                              \
  }

QCCL_DEFINE_COLLECTIVES(, int, int)
#if MPI_VERSION >= 4
QCCL_DEFINE_COLLECTIVES(_c, MPI_Count, MPI_Aint)
#endif

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// MPI_Finalize runs the program's callbacks, which may make calls, and the MPI transport's, which
// waits for the peers to close. Closing first keeps the order of those from mattering.
int MPI_Finalize() {
  close_connections();
  return PMPI_Finalize();
}
