#pragma once

#include <cstddef>
#include <functional>

#include "lossless/stream.hpp"
#include "qccl/communicator.hpp"

namespace qccl::detail {

/// Records of varying lengths, which one rank makes and the others use, one after another.
struct RecordStream {
  std::size_t records;
  /// The most bytes that one takes.
  std::size_t longest;
  /// On the root, writes a record and returns its length. It is called on another thread.
  std::function<std::size_t(std::size_t index, std::byte* to)> write;
  /// On the others, uses a record. It may throw lossless::Malformed.
  std::function<void(std::size_t index, lossless::Reader& from)> read;
};

/// Broadcasts the records in batches, each of which is made while the one before travels. Returns
/// their bytes. An error leaves the ranks out of step, so it aborts the communicator.
std::size_t broadcast_records(Communicator& comm, int root, const RecordStream& stream);

}  // namespace qccl::detail
