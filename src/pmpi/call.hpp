#pragma once

#include <mpi.h>

#include <functional>

#include "qccl/communicator.hpp"

namespace qccl::detail::pmpi {

/// One of the program's collectives, which runs either on qccl or on MPI.
///
/// All ranks must choose alike, and they do so in two steps. First each decides alone, from what
/// MPI requires to be the same on all: the communicator, the bytes, and a reduction's op and
/// datatype. That costs a small call no message. Whatever else may stand in the way, such as a
/// derived datatype on one rank, makes that rank reject its arguments. qccl then refuses the call
/// on all ranks before it has written anything, and all give it to MPI.
class Call {
 public:
  /// `on_mpi` makes the call by its PMPI_ name.
  Call(MPI_Comm comm, std::function<int()> on_mpi);

  int rank() const { return rank_; }
  /// 0 unless the communicator is an intracommunicator.
  int size() const { return size_; }

  // These return MPI's error code. `count` is that of the call's largest buffer, and `body` makes
  // the call on a Communicator, with Options that hold its op and format.

  template <class Body>
  int move(Collective collective, MPI_Count count, MPI_Datatype type, const Body& body) const {
    return run(collective, count, type, MPI_OP_NULL, std::cref(body));
  }

  template <class Body>
  int reduce(Collective collective, MPI_Count count, MPI_Datatype type, MPI_Op op,
             const Body& body) const {
    return run(collective, count, type, op, std::cref(body));
  }

 private:
  using Function = std::function<void(Communicator&, Options)>;

  int run(Collective collective, MPI_Count count, MPI_Datatype type, MPI_Op op,
          const Function& body) const;
  /// Runs `step`, and passes what it throws to the communicator's error handler.
  template <class Step>
  int guard(Step step) const;

  MPI_Comm comm_;
  std::function<int()> on_mpi_;
  int rank_ = 0, size_ = 0;
};

}  // namespace qccl::detail::pmpi
