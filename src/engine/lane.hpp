#pragma once

#include <atomic>
#include <coroutine>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/fabric.hpp"
#include "engine/task.hpp"
#include "engine/workspace.hpp"
#include "plan/hosts.hpp"
#include "plan/plan.hpp"
#include "qccl/communicator.hpp"
#include "qccl/error.hpp"

namespace qccl::detail {

inline constexpr std::string_view first_call_in_a_graph =
    "the first call of its kind connects ranks or allocates memory, so make one before capturing a "
    "CUDA graph";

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
/// its collectives, or two for the sends from one to the other. One thread uses it at a time.
class Lane {
 public:
  struct Limits {
    Config config;
    /// The largest tensor that goes whole to every peer rather than in shards.
    std::size_t small_bytes;
    /// The bytes that fit in a call's first message beside its descriptor.
    std::size_t inline_bytes;
    /// The most staging memory that this lane holds on each device.
    std::size_t host_budget, gpu_budget;
  };

  /// How the application waits for the lane's calls, which it may do after the lane has gone.
  struct Waiters {
    /// The number of the latest call that it has waited for. The timeout runs only up to that one.
    std::atomic<std::uint64_t> through = 0;
    /// The destructors that are waiting while an exception unwinds, and cannot afford the timeout.
    std::atomic<int> unwinding = 0;
  };

  Lane(Fabric& fabric, std::vector<Member> members, int rank, const Limits& limits);

  Fabric& fabric() const { return fabric_; }
  const Limits& limits() const { return limits_; }
  Ranks ranks() const { return {rank_, static_cast<int>(members_.size())}; }
  const std::vector<Member>& members() const { return members_; }
  const Hosts& hosts() const { return hosts_; }
  int name(int rank) const { return members_[rank].name; }

  int wire() const { return members_[rank_].channel % channels_per_communicator; }

  /// Throws ArgumentError if the transport does not serve `device`.
  Workspace& workspace(Device device);

  /// Null unless the transport is stream-ordered.
  Clique* clique() const { return clique_; }
  /// The same on all members, and on no other lane of theirs.
  std::uint64_t identity() const { return identity_; }

  /// The transport must serve GPU tensors.
  GpuLane& gpu();
  /// Throws ArgumentError unless the transport can reach the view's memory.
  void check_memory(const TensorView& view) const {
    if (fabric_.gpu() != nullptr && view.count() > 0) fabric_.gpu()->check(view);
  }

  /// Memory for each call's first messages, of the same size every time.
  std::byte* envelopes(std::size_t bytes) { return envelopes_.reserve(bytes); }

  /// Add a message to the next batch, unless it is empty.
  void send(int peer, std::byte* data, std::size_t bytes);
  void receive(int peer, std::byte* data, std::size_t bytes, bool borrow = false);
  /// Starts the batch, whose other members are as in `how`. Null if it is empty.
  std::unique_ptr<Flight> post(Batch how);
  /// Finishes when a wait for the batch does. Throws TimeoutError and TransportError.
  Task land(Flight& flight);

  /// Closes the fabric because of the current call, and returns the message that names it.
  std::string close(std::string_view why) const;

  /// Makes the call's stream follow its deferred agreement.
  void join_announced() {
    for (const auto& flight : std::exchange(announced, {})) flight->wait({});
  }

  /// Lets a task that is suspended in `land` look again.
  void resume() { std::exchange(parked_, {}).resume(); }

  /// The current call, and its number among the lane's.
  Collective collective{};
  std::uint64_t sequence = 0;
  /// Whether `land` suspends rather than blocks.
  bool polling = false;
  /// On a worker, whether the application is waiting for the call. Null on the application's
  /// thread.
  const std::atomic<bool>* awaited = nullptr;
  const std::shared_ptr<Waiters> waiters = std::make_shared<Waiters>();
  std::size_t bytes_sent = 0;
  /// In bits a second, and the same on all ranks. 0 until it is known.
  double link_speed;
  /// What an exchange of small messages takes. It is measured only along with the speed.
  double hop_seconds = 10e-6;
  /// Whether the current call is being captured in a graph.
  bool capturing = false;
  /// The current call's deferred agreement, which nothing waits for until the call ends.
  std::vector<std::unique_ptr<Flight>> announced;

 private:
  /// Names the members that have these addresses.
  std::string waiting_for(std::span<const int> addresses) const;
  /// Throws the transport's `error`, with the peers that it kept this rank from.
  [[noreturn]] void fail(const TransportError& error, std::span<const int> addresses) const;

  Fabric& fabric_;
  std::vector<Member> members_;
  int rank_;
  Hosts hosts_;
  Limits limits_;
  Clique* clique_ = nullptr;
  std::uint64_t identity_ = 0;
  Workspace host_;
  std::optional<Workspace> on_gpu_;
  /// Goes before that memory, as freeing it waits for the GPU, and only this can bound the wait.
  std::unique_ptr<GpuLane> gpu_;
  Arena envelopes_;
  std::vector<Message> sends_, receives_;
  std::coroutine_handle<> parked_;
};

/// Batches under way. Leaving any behind aborts the transport, before their memory goes away.
class Flights {
 public:
  explicit Flights(Lane& lane) : lane_(&lane) {}
  Flights(Flights&&) = default;
  ~Flights();

  bool empty() const { return flights_.empty(); }
  /// Returns the batch, which may be null.
  Flight* add(std::unique_ptr<Flight> flight);
  void give_back();
  /// Lands and releases them all.
  Task finish();

 private:
  Lane* lane_;
  std::vector<std::unique_ptr<Flight>> flights_;
};

}  // namespace qccl::detail
