#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "codec/codec.hpp"
#include "qccl/communicator.hpp"
#include "qccl/op.hpp"
#include "qccl/tensor.hpp"
#include "qccl/transport.hpp"

// What a transport that serves GPU tensors offers the engine beyond moving bytes.
namespace qccl::detail {

/// A communicator's channels: collectives, sends to higher ranks, and sends to lower ranks.
inline constexpr int channels_per_communicator = 3;

/// A point in a stream's work.
class Fence {
 public:
  virtual ~Fence() = default;
  /// Makes later work on `stream` wait for it. Works after the transport is gone, too.
  virtual void hold(Stream stream) = 0;
};

/// A lane's share of the GPU.
class GpuLane {
 public:
  virtual ~GpuLane() = default;

  /// Where the lane's asynchronous calls run, so that they hold up nothing of the caller's.
  virtual Stream side_stream() = 0;

  /// Bracket each call's work on `stream`, ordering it after that of the lane's previous call, with
  /// which it shares staging memory. Returns whether the stream is being captured in a graph.
  virtual bool begin(Collective collective, Stream stream) = 0;
  virtual void end(Stream stream) = 0;

  /// Starts a batch in GPU memory after the work on its stream. A wait that returns true has
  /// ordered that stream's later work after the batch.
  virtual std::unique_ptr<Flight> post(const Batch& batch) = 0;
};

/// The size of every host message on a StreamOrdered transport.
inline constexpr std::size_t envelope_bytes = 512;

/// A call's first messages, for a transport that does not wait for them. On the wire they are the
/// same as a host batch of these messages, which is what a peer that does wait posts.
struct Announcement {
  /// To each rank of the lane in order, in host memory that is valid only during `announce`. This
  /// rank's own is among them.
  std::span<const Message> envelopes;
  /// If set, a word in GPU memory that replaces the first four bytes of each.
  const std::uint32_t* faults = nullptr;
  Stream stream = nullptr;
  /// Given each rank's envelope for this one, end to end, says why the call must not go ahead, or
  /// returns an empty string. Any thread may run it, once for each replay of a graph.
  std::function<std::string(std::span<const std::byte>)> judge;
};

/// One of the transport's own reductions, over all its ranks.
struct NativeReduction {
  const std::byte* from;
  /// Null on a rank that does not get the result.
  std::byte* to;
  std::size_t count;
  /// The rank that gets the result, or -1 for all.
  int root;
};

/// A transport whose batches only enqueue work, so that the host never waits for a peer.
///
/// Its messages have exactly the size of their receives. A host batch is an exchange of envelopes,
/// and follows no stream. Channels that are equal modulo `channels_per_communicator` share a wire,
/// on which batches run in the order posted.
class StreamOrdered {
 public:
  /// Enqueues the exchange, as a batch on its stream. A verdict against the call aborts the
  /// transport, and is the message of every error after that.
  virtual std::unique_ptr<Flight> announce(const Announcement& announcement) = 0;

  /// Posts reductions as a batch on the first communicator's collective channel.
  virtual std::unique_ptr<Flight> reduce(std::span<const NativeReduction> reductions, DType dtype,
                                         Op op, Stream stream) = 0;

  /// Returns once everything announced has been judged and everything enqueued has run. Throws
  /// TransportError or TimeoutError if the transport has failed.
  virtual void synchronize() = 0;
  /// Throws likewise, without waiting. Any thread may call it.
  virtual void check() const = 0;

 protected:
  ~StreamOrdered() = default;
};

class Gpu {
 public:
  /// Why no call can use GPU memory on `stream`, or null. The text lives as long as the transport.
  virtual const char* obstacle(Stream stream) = 0;

  virtual const std::shared_ptr<Codec>& codec() = 0;
  /// The message size at which a pipeline on the GPU runs best.
  virtual std::size_t chunk_bytes() const = 0;

  /// Throws ArgumentError unless a view with elements is where it says, and that is a place that
  /// the transport serves.
  virtual void check(const TensorView& view) const = 0;

  /// Called once, before any call.
  virtual void configure(const Config& config) = 0;

  /// The lane posts to `transport`, which is this one or a wrapper of it. Its batches in flight
  /// have at most `staging_bytes` between them.
  virtual std::unique_ptr<GpuLane> open_lane(Transport& transport, std::size_t staging_bytes) = 0;
  /// Any thread may call it.
  virtual std::unique_ptr<Fence> mark(Stream stream) = 0;

  /// Null if GPU batches go through the host.
  virtual StreamOrdered* stream_ordered() = 0;

 protected:
  ~Gpu() = default;
};

}  // namespace qccl::detail
