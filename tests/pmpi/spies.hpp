#pragma once

#include <dlfcn.h>
#include <mpi.h>

#include <atomic>
#include <functional>

// The preloaded library hands a call to MPI by its PMPI_ name. These definitions come between the
// two, so a test can tell who ran a call. Only one file of a program may include them.

/// Called with the receive buffer of each collective that reaches MPI from this thread.
inline thread_local std::function<void(const void*)> on_reaching_mpi;

/// The clock by which the library races qccl against MPI. Each call takes 10 seconds, and
/// `mpi_seconds` more if it reaches MPI, so the tests say who wins.
inline thread_local double now = 0, mpi_seconds = 100;

extern "C" double PMPI_Wtime() { return now += 10; }

#define SPY(name, parameters, ...)                                                       \
  extern "C" int name parameters {                                                       \
    static const auto real = reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name)); \
    if (on_reaching_mpi) on_reaching_mpi(out);                                           \
    now += mpi_seconds;                                                                  \
    return real(__VA_ARGS__);                                                            \
  }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
SPY(PMPI_Allreduce, (const void* in, void* out, int n, MPI_Datatype t, MPI_Op op, MPI_Comm comm),
    in, out, n, t, op, comm)
SPY(PMPI_Bcast, (void* out, int n, MPI_Datatype t, int root, MPI_Comm comm), out, n, t, root, comm)
SPY(PMPI_Allgather,
    (const void* in, int m, MPI_Datatype s, void* out, int n, MPI_Datatype t, MPI_Comm comm), in, m,
    s, out, n, t, comm)
SPY(PMPI_Allgatherv,
    (const void* in, int m, MPI_Datatype s, void* out, const int* n, const int* at, MPI_Datatype t,
     MPI_Comm comm),
    in, m, s, out, n, at, t, comm)
SPY(PMPI_Alltoall,
    (const void* in, int m, MPI_Datatype s, void* out, int n, MPI_Datatype t, MPI_Comm comm), in, m,
    s, out, n, t, comm)
SPY(PMPI_Reduce_scatter_block,
    (const void* in, void* out, int n, MPI_Datatype t, MPI_Op op, MPI_Comm comm), in, out, n, t, op,
    comm)
SPY(PMPI_Reduce_scatter,
    (const void* in, void* out, const int* n, MPI_Datatype t, MPI_Op op, MPI_Comm comm), in, out, n,
    t, op, comm)

/// qccl makes one communicator for each connection, and the tests make none this way.
inline std::atomic<int> connections_made = 0;

extern "C" int MPI_Comm_create(MPI_Comm comm, MPI_Group group, MPI_Comm* made) {
  ++connections_made;
  return PMPI_Comm_create(comm, group, made);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
