#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/framing.hpp"
#include "engine/link.hpp"
#include "engine/shared_transport.hpp"
#include "engine/workspace.hpp"
#include "plan/hosts.hpp"
#include "plan/plan.hpp"
#include "qccl/error.hpp"
#include "qccl/options.hpp"

namespace qccl::detail {

/// A rank as the transport knows it, and as errors name it.
struct Member {
  int address;
  int channel;
  int name;
  /// Equal among the ranks of one host.
  std::uint64_t host = 0;
};

std::vector<int> addresses_of(std::span<const Member> members);

/// Some ranks, and the channels on which they take turns to make calls: all of a communicator's for
/// its collectives, or two for the sends from one to the other. It owns what lasts from call to
/// call, and a CallContext the rest. One thread uses it at a time.
class Team {
 public:
  struct Limits {
    Config config;
    /// The largest tensor that goes whole to every peer rather than in shards.
    std::size_t small_bytes;
    /// The bytes that fit in a call's first message beside its descriptor.
    std::size_t inline_bytes;
    /// The most staging memory that this team holds on each device.
    std::size_t host_budget, gpu_budget;
    /// What is known of the link when the team is made.
    Link link;
  };

  /// How the application waits for the team's calls, which it may do after the team has gone.
  struct Waiters {
    /// The number of the latest call that it has waited for. The timeout runs only up to that one.
    std::atomic<std::uint64_t> through = 0;
    /// The destructors that are waiting while an exception unwinds, and cannot afford the timeout.
    std::atomic<int> unwinding = 0;
  };

  Team(SharedTransport& shared, std::vector<Member> members, int rank, const Limits& limits);

  SharedTransport& shared() const { return shared_; }
  const Limits& limits() const { return limits_; }
  Ranks ranks() const { return {rank_, static_cast<int>(members_.size())}; }
  const std::vector<Member>& members() const { return members_; }
  const Hosts& hosts() const { return hosts_; }
  int name(int rank) const { return members_[rank].name; }

  int wire() const { return members_[rank_].channel % channels_per_communicator; }

  /// Throws ArgumentError if the transport does not serve `device`.
  Workspace& workspace(Device device);
  /// Whether that has nothing to allocate.
  bool has_workspace(Device device) const { return device == Device::cpu || on_gpu_; }

  /// Null unless the transport is stream-ordered.
  Clique* clique() const { return clique_; }
  /// The same on all members, and on no other team of theirs.
  std::uint64_t identity() const { return identity_; }

  /// The transport must serve GPU tensors.
  GpuEndpoint& gpu();
  /// Throws ArgumentError unless the transport can reach the view's memory.
  void check_memory(const TensorView& view) const {
    if (shared_.gpu() != nullptr && view.count() > 0) shared_.gpu()->check(view);
  }

  /// Memory for each call's first messages, of the same size every time.
  std::byte* envelopes(std::size_t bytes) { return envelopes_.reserve(bytes); }

  /// Memory for the first messages of the calls that overlap another. It has room only on a
  /// network.
  Arena& followers_envelopes() { return followers_envelopes_; }

  const Link& link() const { return link_; }
  void set_link(const Link& link) { link_ = link; }

  const std::shared_ptr<Waiters>& waiters() const { return waiters_; }

  FramingPolicy& framing() { return framing_; }
  const FramingPolicy& framing() const { return framing_; }
  /// Whether messages to a member stay in this host's memory.
  bool shares_memory(int rank) const {
    return shared_.traits().lends && hosts_.of(rank) == hosts_.of(rank_);
  }

  /// Add a message to the next batch. With a `frame`, it goes through the lossless stage.
  void send(int peer, std::byte* data, std::size_t bytes, Frame* frame);
  void receive(int peer, std::byte* data, std::size_t bytes, bool borrow, Frame* frame);
  /// Starts the batch, whose other members are as in `how`. Null if it is empty.
  std::unique_ptr<Flight> post(Batch how);
  /// The addresses in a batch that `post` has failed to start.
  std::vector<int> unposted() const;

 private:
  Budget budget_of(std::size_t bytes) const;

  SharedTransport& shared_;
  std::vector<Member> members_;
  int rank_;
  Hosts hosts_;
  Limits limits_;
  Link link_;
  FramingPolicy framing_{limits_.config.lossless};
  Framer framer_{shared_.transport()};
  Arena followers_envelopes_;
  Clique* clique_ = nullptr;
  std::uint64_t identity_ = 0;
  Workspace host_;
  std::optional<Workspace> on_gpu_;
  /// Goes before that memory, as freeing it waits for the GPU, and only this can bound the wait.
  std::unique_ptr<GpuEndpoint> gpu_;
  Arena envelopes_;
  std::vector<Message> sends_, receives_;
  std::shared_ptr<Waiters> waiters_ = std::make_shared<Waiters>();
};

}  // namespace qccl::detail
