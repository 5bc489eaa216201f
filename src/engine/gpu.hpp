#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "codec/codec.hpp"
#include "qccl/op.hpp"
#include "qccl/tensor.hpp"
#include "qccl/transport.hpp"

// What a transport that serves GPU tensors offers the engine beyond moving bytes.
//
// On such a transport a batch may be in GPU memory. Posting it orders it after the work on its
// stream, and a wait that returns true has ordered that stream's later work after the batch.
namespace qccl::detail {

/// A point in a stream's work.
class Fence {
 public:
  virtual ~Fence() = default;
  /// Makes later work on `stream` wait for it. Works after the transport is gone, too.
  virtual void hold(Stream stream) = 0;
};

/// A lane's share of the GPU. Its destructor waits until the lane's staging memory is idle.
class GpuLane {
 public:
  virtual ~GpuLane() = default;

  /// Where the lane's asynchronous calls run, so that they hold up nothing of the caller's.
  virtual Stream side_stream() = 0;

  /// Bracket each call's work on `stream`, ordering it after that of the lane's previous call, with
  /// which it shares staging memory.
  virtual void begin(Collective collective, Stream stream) = 0;
  virtual void end(Stream stream) = 0;
};

/// A call's first messages, for a transport that does not wait for them. On the wire they are the
/// same as a host batch of these messages, which is what a peer that does wait posts.
struct Announcement {
  /// To each rank of the lane in order, in host memory that is valid only during `announce`. They
  /// have one size, and this rank's own is among them.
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
/// Its messages have exactly the size of their receives. A host batch is for envelopes only,
/// follows the work on its stream, and is an error while that stream is being captured.
class StreamOrdered {
 public:
  /// Enqueues the exchange. A verdict against the call aborts the transport, and is the message of
  /// every error after that.
  virtual void announce(const Announcement& announcement) = 0;

  virtual bool reduces(DType dtype, Op op) const = 0;
  /// Posts reductions as a batch on the first communicator's collective channel.
  virtual std::unique_ptr<Flight> reduce(std::span<const NativeReduction> reductions, DType dtype,
                                         Op op, Stream stream) = 0;

  /// Returns once everything announced has been judged and everything enqueued has run. Throws
  /// TransportError or TimeoutError if the transport has failed.
  virtual void synchronize() = 0;

 protected:
  ~StreamOrdered() = default;
};

class Gpu {
 public:
  virtual const std::shared_ptr<Codec>& codec() const = 0;
  /// The message size at which a pipeline on the GPU runs best.
  virtual std::size_t chunk_bytes() const = 0;

  /// Throws ArgumentError unless a view with elements is where it says, and that is a place that
  /// the transport serves.
  virtual void check(const TensorView& view) const = 0;

  /// Called once, before any call, with how long enqueued work may wait for a peer.
  virtual void set_timeout(Clock::duration timeout) = 0;

  virtual std::unique_ptr<GpuLane> open_lane() = 0;
  /// Any thread may call it.
  virtual std::unique_ptr<Fence> mark(Stream stream) = 0;

  /// Null if GPU batches go through the host.
  virtual StreamOrdered* stream_ordered() = 0;

 protected:
  ~Gpu() = default;
};

}  // namespace qccl::detail
