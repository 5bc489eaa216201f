#pragma once

#include <cstddef>
#include <memory>

#include "codec/codec.hpp"
#include "qccl/op.hpp"
#include "qccl/options.hpp"
#include "qccl/tensor.hpp"
#include "qccl/transport.hpp"

// What a transport that serves GPU tensors offers the engine beyond moving bytes.
namespace qccl::detail {

/// A communicator's channels: collectives, sends to higher ranks, and sends to lower ranks.
inline constexpr int channels_per_communicator = 3;

class StreamOrdered;

/// A point in a stream's work.
class Fence {
 public:
  virtual ~Fence() = default;
  /// Makes later work on `stream` wait for it. Works after the transport is gone, too.
  virtual void hold(Stream stream) = 0;
};

/// A team's share of the GPU.
class GpuEndpoint {
 public:
  virtual ~GpuEndpoint() = default;

  /// Where the team's asynchronous calls run, so that they hold up nothing of the caller's.
  virtual Stream side_stream() = 0;

  /// Bracket each call's work on `stream`, ordering it after that of the team's previous call, with
  /// which it shares staging memory. Returns whether the stream is being captured in a graph.
  virtual bool begin(Collective collective, Stream stream) = 0;
  virtual void end(Stream stream) = 0;

  /// Starts a batch in GPU memory after the work on its stream. A wait that returns true has
  /// ordered that stream's later work after the batch.
  virtual std::unique_ptr<Flight> post(const Batch& batch) = 0;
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

  /// The team posts to `transport`, which is this one or a wrapper of it. Its batches in flight
  /// have at most `staging_bytes` between them.
  virtual std::unique_ptr<GpuEndpoint> open_endpoint(Transport& transport,
                                                     std::size_t staging_bytes) = 0;
  /// Any thread may call it.
  virtual std::unique_ptr<Fence> mark(Stream stream) = 0;

  /// Null if GPU batches go through the host.
  virtual StreamOrdered* stream_ordered() = 0;

 protected:
  ~Gpu() = default;
};

}  // namespace qccl::detail
