#pragma once

#include <atomic>
#include <coroutine>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/task.hpp"
#include "engine/team.hpp"
#include "qccl/stats.hpp"

namespace qccl::detail {

inline constexpr std::string_view first_call_in_a_graph =
    "the first call of its kind connects ranks or allocates memory, so make one before capturing a "
    "CUDA graph";

class Overlap;

/// What a call that succeeded reports to the counters.
struct Outcome {
  std::size_t logical_bytes = 0;
  /// Why it travelled exact, should it have named a format. Null if it did not.
  ExactReason exact = nullptr;
};

/// One call under way on a team: how it posts and waits, and what it has done so far.
class CallContext {
 public:
  /// Who runs the call. By default it is the application's thread, which blocks.
  struct Runner {
    /// Where `land` leaves the call each time that it suspends, if it must not block.
    std::coroutine_handle<>* parked = nullptr;
    /// On a worker, whether the application is waiting for the call.
    const std::atomic<bool>* awaited = nullptr;
    /// What does its waiting, if other calls may be under way beside it.
    Overlap* overlap = nullptr;
  };

  /// The team's calls are numbered from 1.
  CallContext(Team& team, Collective collective, std::uint64_t number, Runner runner)
      : team(team), collective(collective), number_(number), runner_(runner) {}
  CallContext(const CallContext&) = delete;
  CallContext& operator=(const CallContext&) = delete;

  Team& team;
  const Collective collective;
  /// How many of the next calls this rank offers to start beside this one, and once the agreement
  /// has shown it, how many all ranks have offered.
  std::size_t followers = 0, agreed_followers = 0;
  /// Where the call's envelopes are, if not in the team's own memory, and what each can hold.
  struct {
    std::byte* memory;
    std::size_t capacity;
  } envelopes{nullptr, team.limits().inline_bytes};

  /// What the agreement has shown about the lossless stage: the ranks' conclusion, this rank's kind
  /// for the call, and the elements of the longest range of any rank.
  struct Lossless {
    Framing framing = Framing::never;
    std::uint64_t kind = 0;
    std::size_t longest = 0;
  } lossless;

  Overlap* overlap() const { return runner_.overlap; }

  /// Bracket a call that uses the GPU. The end makes the stream follow all of its work.
  void begin_on(Stream stream) { capturing_ = team.gpu().begin(collective, stream); }
  void end_on(Stream stream);
  /// Whether the call is being captured in a graph.
  bool capturing() const { return capturing_; }
  /// The team's. Throws ArgumentError if a capture would have to allocate it.
  Workspace& workspace(Device device) const;

  /// Add a message to the next batch, unless it is empty.
  void send(int peer, std::byte* data, std::size_t bytes, Frame* frame = nullptr);
  void receive(int peer, std::byte* data, std::size_t bytes, bool borrow = false,
               Frame* frame = nullptr);
  /// Starts the batch, whose other members are as in `how`. Null if it is empty.
  std::unique_ptr<Flight> post(Batch how);
  /// Finishes when a wait for the batch does. Throws TimeoutError and TransportError.
  /// Calls that overlap this one take their turns meanwhile, so all ranks must land alike.
  Task land(Flight& flight);
  /// The wait itself, which runs on this call's clock whichever call's batch it is for.
  Task wait_for(Flight& flight);
  /// Leaves work on the GPU to run beside the call. A graph may run its branches in any order, and
  /// NCCL's communicators need the same on all ranks, so there it runs first.
  void run_beside(std::unique_ptr<Flight> flight);

  /// Counts bytes that do not go through `send`.
  void count_sent(std::size_t bytes) { bytes_sent_ += bytes; }
  /// Takes off what the lossless stage has saved.
  void count_saved(std::ptrdiff_t bytes) {
    bytes_sent_ -= static_cast<std::size_t>(bytes);
    bytes_saved_ += bytes;
  }
  /// Return what has been sent or saved, and count afresh.
  std::size_t take_bytes_sent() { return std::exchange(bytes_sent_, 0); }
  std::ptrdiff_t take_bytes_saved() { return std::exchange(bytes_saved_, 0); }

  /// Closes the transport because of this call, and returns the message that names it.
  std::string close(std::string_view why) const;

 private:
  /// Names the members that have these addresses.
  std::string waiting_for(std::span<const int> addresses) const;
  /// Throws the transport's `error`, with the peers that it kept this rank from.
  [[noreturn]] void fail(const TransportError& error, std::span<const int> addresses) const;

  std::uint64_t number_;
  Runner runner_;
  bool capturing_ = false;
  std::size_t bytes_sent_ = 0;
  std::ptrdiff_t bytes_saved_ = 0;
  std::vector<std::unique_ptr<Flight>> beside_;
};

/// Batches under way. Leaving any behind aborts the transport, before their memory goes away.
class Flights {
 public:
  explicit Flights(CallContext& context)
      : context_(&context), transport_(&context.team.shared().transport()) {}
  Flights(Flights&&) = default;
  ~Flights();

  bool empty() const { return flights_.empty(); }
  /// Returns the batch, which may be null.
  Flight* add(std::unique_ptr<Flight> flight);
  void give_back();
  /// Releases one that has landed.
  void release(const Flight* flight);
  /// Releases them all, once they have landed.
  void clear() { flights_.clear(); }
  auto begin() const { return flights_.begin(); }
  auto end() const { return flights_.end(); }
  /// Lands and releases them all.
  Task finish();

 private:
  /// Only `finish` uses it.
  CallContext* context_;
  Transport* transport_;
  std::vector<std::unique_ptr<Flight>> flights_;
};

}  // namespace qccl::detail
