#pragma once

#include <mpi.h>

#include <memory>

#include "qccl/transport.hpp"

namespace qccl {

/// A transport over a duplicate of `comm`, all of whose ranks must make this call. It may be
/// destroyed after MPI_Finalize. Asynchronous calls advance in the background only under
/// MPI_THREAD_MULTIPLE.
///
/// In a program that uses sessions and no MPI_Init, destroy it before the session. That waits for
/// the other ranks to do the same, as MPI_Comm_disconnect does.
///
/// Throws ArgumentError if MPI is not running, or `comm` is null or an intercommunicator, and
/// TransportError if MPI has run out of communicators.
std::unique_ptr<Transport> mpi_transport(MPI_Comm comm);

}  // namespace qccl
