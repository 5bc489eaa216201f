#pragma once

#include <c10/core/Device.h>

#include <map>
#include <mutex>
#include <optional>

#include "engine/counters.hpp"
#include "qccl/communicator.hpp"
#include "torch/link.hpp"

namespace qccl::pytorch {

/// How a group's GPU tensors travel.
enum class GpuRoute : std::uint8_t { nccl, host };

/// A group's communicators: one for the host, and those for a GPU once it is used. Any thread may
/// call these methods.
class Communicators {
 public:
  Communicators(c10::intrusive_ptr<c10d::Backend> inner, GpuRoute route,
                std::chrono::milliseconds timeout);

  Link& link() { return link_; }
  GpuRoute route() const { return route_; }
  std::chrono::milliseconds timeout() const { return timeout_; }
  /// Throws ArgumentError unless it is positive.
  void set_timeout(std::chrono::milliseconds timeout);
  /// The GPU that the group has used.
  std::optional<c10::Device> gpu() const;

  Communicator& host() { return host_.value(); }
  /// The first use of a GPU is itself collective.
  Communicator& for_collectives(c10::Device device);

  struct Channel {
    Communicator& comm;
    /// The other end, as `comm` numbers it.
    int peer;
  };
  /// For the sends of one rank to another, which no third rank helps to set up.
  Channel for_sends(c10::Device device, int from, int to);

  /// Counts an exact call that has used the link alone.
  void count(Collective collective, std::size_t logical_bytes, std::size_t wire_bytes);
  std::vector<Counter> stats() const;
  void reset_stats();

  /// Fails every call, here and on the peers. Errors here give the first `cause` as theirs.
  void abort(std::string_view cause);
  /// Likewise, for the exception that is being handled.
  void abort();
  /// Releases everything. No call may be under way.
  void close();

 private:
  /// From and to; or for collectives, `everyone`.
  using Ends = std::pair<int, int>;
  static constexpr Ends everyone{-1, -1};

  Communicator& on_gpu(c10::Device device, Ends ends);
  template <class Self, class Visit>
  static void visit(Self& self, Visit each);

  Link link_;
  detail::Counters on_link_{link_.rank()};
  GpuRoute route_;
  std::atomic<std::chrono::milliseconds> timeout_;
  mutable std::mutex mutex_;
  std::optional<Communicator> host_;
  std::optional<c10::Device> gpu_;
  std::map<Ends, Communicator> on_gpu_;
};

/// A transport for tensors on the current GPU, among the ranks of `host`. Throws ArgumentError in a
/// build without CUDA.
std::unique_ptr<Transport> gpu_transport(std::unique_ptr<Transport> host, GpuRoute route);

}  // namespace qccl::pytorch
