#include "communicator/record_stream.hpp"

#include <array>
#include <atomic>
#include <cstdint>
#include <future>

#include "support/memory.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// A batch ends at this size, or as soon as the link is free if it has been this long in the
/// making. So the ranks work side by side on a short link, and a long one carries few batches.
constexpr std::size_t full_batch = std::size_t{16} << 20;
constexpr std::chrono::milliseconds brief_batch{2};

/// What goes ahead of a batch: its records, and its bytes.
using Extent = std::array<std::uint64_t, 2>;

std::size_t send(Communicator& comm, const RecordStream& stream) {
  const std::size_t capacity = full_batch + stream.longest;
  const std::array rooms{allocate_host(capacity), allocate_host(capacity)};
  std::atomic<bool> wanted = false;
  const auto make = [&](std::size_t first, std::byte* room) {
    const auto ripe = Clock::now() + brief_batch;
    Extent extent{};
    auto& [records, bytes] = extent;
    do {
      bytes += stream.write(first + records++, room + bytes);
    } while (first + records < stream.records && bytes < full_batch &&
             !(wanted && Clock::now() >= ripe));
    return extent;
  };

  // The calls stay on this thread, since some transports serve no other.
  std::size_t sent = 0;
  std::future<Extent> next = std::async(std::launch::deferred, make, 0, rooms[0].get());
  for (std::size_t done = 0, batch = 0; done < stream.records; ++batch) {
    wanted = true;
    Extent extent = next.get();
    wanted = false;
    done += extent[0];
    if (done < stream.records) {
      next = std::async(std::launch::async, make, done, rooms[(batch + 1) % 2].get());
    }
    comm.broadcast(TensorView(extent), comm.rank());
    comm.broadcast(TensorView(std::span(rooms[batch % 2].get(), extent[1])), comm.rank());
    sent += sizeof extent + extent[1];
  }
  return sent;
}

std::size_t receive(Communicator& comm, int root, const RecordStream& stream) {
  const std::size_t capacity = full_batch + stream.longest;
  const auto room = allocate_host(capacity);
  std::size_t received = 0;
  for (std::size_t done = 0; done < stream.records;) {
    Extent extent{};
    comm.broadcast(TensorView(extent), root);
    const auto [records, bytes] = extent;
    lossless::expect(records > 0 && records <= stream.records - done && bytes <= capacity,
                     "its size is out of range");
    const std::span batch(room.get(), bytes);
    comm.broadcast(TensorView(batch), root);
    lossless::Reader in(batch);
    for (const std::size_t end = done + records; done < end; ++done) stream.read(done, in);
    lossless::expect(in.left() == 0, "it goes on after its last record");
    received += sizeof extent + bytes;
  }
  return received;
}

}  // namespace

std::size_t broadcast_records(Communicator& comm, int root, const RecordStream& stream) {
  if (stream.records == 0) return 0;
  try {
    return comm.rank() == root ? send(comm, stream) : receive(comm, root, stream);
  } catch (const lossless::Malformed& fault) {
    const std::string why = concat("rank ", root, " sent a malformed batch: ", fault.what());
    comm.abort(why);
    throw TransportError(why);
  } catch (const std::exception& error) {
    comm.abort(error.what());
    throw;
  }
}

}  // namespace qccl::detail
