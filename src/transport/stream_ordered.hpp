#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plan/plan.hpp"
#include "protocol/tally.hpp"
#include "qccl/transport.hpp"

// What a transport such as NCCL offers the engine, whose batches only enqueue work on the GPU.
namespace qccl::detail {

/// The size of what each rank gives to Clique::gather.
inline constexpr std::size_t envelope_bytes = 512;

/// A rank's vote on a call that goes ahead without waiting for the verdict.
struct Announcement {
  Collective collective;
  Tally vote;
  Stream stream = nullptr;
  /// If set, a word in GPU memory that is 1 if this rank's scales or zero points are bad.
  const std::uint32_t* faults = nullptr;
};

/// One of the transport's own collectives, or a send or recv, on contiguous GPU memory.
struct NativeCall {
  Collective collective;
  DType dtype;
  Op op = Op::sum;
  int root = 0;
  /// The elements of the input. For a broadcast or a recv, those of the output.
  std::size_t count = 0;
  /// For reduce_scatter, each rank's part of the input.
  std::span<const Range> parts;
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  Stream stream = nullptr;
};

/// The ranks of a team, and what they do together. Teams with the same ranks share one.
class Clique {
 public:
  /// Whether a vote has been cast. The first connects the ranks, and so waits for them all.
  virtual bool connected() const = 0;

  /// Enqueues a vote after the work on its stream, to run beside the call. A verdict against the
  /// call aborts the transport, and is the message of every error after that.
  virtual std::unique_ptr<Flight> announce(const Announcement& announcement) = 0;
  /// Likewise, sums the ranks' balances. Anything but zero is a verdict against the call.
  virtual std::unique_ptr<Flight> audit(Collective collective, std::uint64_t balance,
                                        Stream stream) = 0;

  /// These follow the clique's earlier calls and no stream, and their flights end when the host has
  /// the result. To the peers, a vote is the same as an announcement.
  virtual std::unique_ptr<Flight> vote(Tally& tally) = 0;
  virtual std::unique_ptr<Flight> gather(std::span<const std::byte, envelope_bytes> mine,
                                         std::span<std::byte> all) = 0;

  /// Whether `run` is ready. If not, all ranks must `prepare` it, with one rank's invitation.
  virtual bool prepared() const = 0;
  virtual void prepare(std::string_view invitation) = 0;
  /// Posts the call as a batch on its stream.
  virtual std::unique_ptr<Flight> run(const NativeCall& call) = 0;

 protected:
  ~Clique() = default;
};

/// The other ranks of this host, as the system sees them. NVLink tells nobody of a peer's end.
class Neighbours {
 public:
  virtual ~Neighbours() = default;
  /// Those that have died or aborted.
  virtual std::vector<int> lost() = 0;
  /// Those that have aborted. It makes no system call.
  virtual std::vector<int> aborted() = 0;
  /// Makes this rank one of theirs.
  virtual void abort() noexcept = 0;
};

/// The transport's batches are in GPU memory, and their messages have exactly the size of their
/// receives. Channels that are equal modulo `channels_per_communicator` share a wire, on which
/// batches run in the order posted.
class StreamOrdered {
 public:
  /// The clique of the ranks with these addresses, in this order, or null if they have none yet.
  /// The transport has one for all its ranks, and one for a sender and its receiver on their wire.
  /// Throws ArgumentError for those two if it serves no sends.
  virtual Clique* clique(int wire, std::span<const int> addresses) = 0;
  /// Starts a meeting that serves one `join` or Clique::prepare, and returns how to reach it.
  virtual std::string invite() = 0;
  /// Makes a clique, with all its other ranks.
  virtual void join(std::span<const int> addresses, std::string_view invitation) = 0;

  /// From now on, fails a call during which one of these is lost.
  virtual void watch(std::unique_ptr<Neighbours> neighbours) = 0;

  /// Returns once everything announced has been judged and everything enqueued has run. Throws
  /// TransportError or TimeoutError if the transport has failed.
  virtual void synchronize() = 0;
  /// Throws likewise, without waiting. Any thread may call it.
  virtual void check() const = 0;

 protected:
  ~StreamOrdered() = default;
};

}  // namespace qccl::detail
