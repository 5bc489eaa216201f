#pragma once

#include <mpi.h>

#include <cstddef>
#include <optional>

#include "qccl/op.hpp"
#include "qccl/tensor.hpp"

// MPI's buffers and ops, in qccl's terms.
namespace qccl::detail::pmpi {

/// The bytes of a buffer's type signature, on which ranks agree even if their datatypes differ.
/// 0 for arguments that MPI will refuse.
std::size_t signature_bytes(MPI_Count count, MPI_Datatype type);

/// Nothing unless `type` is a predefined datatype without gaps. One that qccl can only move is
/// bytes.
std::optional<DType> plain_dtype(MPI_Datatype type);

/// Nothing unless qccl has the op.
std::optional<Op> op_of(MPI_Op op);

/// `count` items, from `displacement` items into the buffer. A datatype that is not a plain one, or
/// memory that is not the host's, gives a rejected view, so that all ranks hear of it.
TensorView view_of(const void* buffer, MPI_Count count, MPI_Datatype type,
                   MPI_Count displacement = 0);

}  // namespace qccl::detail::pmpi
