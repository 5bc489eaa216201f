#pragma once

#include <mpi.h>

#include <cstddef>
#include <deque>
#include <map>
#include <utility>

#include "pmpi/race.hpp"
#include "qccl/communicator.hpp"

namespace qccl::detail::pmpi {

/// What runs the calls of one MPI communicator. MPI's own rule, that threads take turns at a
/// communicator's collectives, is all the locking that it needs.
struct Connection {
  Communicator comm;
  /// From QCCL_FORMAT, and the same on all ranks.
  Format format;
  /// The latest calls that had to be left to MPI, each with its bytes. All ranks have the same.
  std::deque<std::pair<Collective, std::size_t>> refused;
  /// For each collective, and each power of two in bytes.
  std::map<std::pair<Collective, int>, Race> races;
};

/// The connection of an intracommunicator, or null on all its ranks if MPI is to run its calls.
/// Collective the first time. Throws ArgumentError on all ranks if the environment is at fault.
Connection* connection_of(MPI_Comm comm);

/// Closes every connection, and leaves all later calls to MPI.
void close_connections();

}  // namespace qccl::detail::pmpi
