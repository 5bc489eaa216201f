// Ranks as threads. Posting pairs a send with its receive; the bytes are then copied by whichever
// of the two ranks waits first, so that neither depends on the other's progress.

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <thread>

#include "qccl/transport.hpp"
#include "transport/common.hpp"

namespace qccl::detail {
namespace {

/// One end of a message.
struct Operation {
  enum class State : std::uint8_t { unmatched, matched, copying, done, oversized };

  Message message;
  bool sends;
  State state = State::unmatched;
  Operation* partner = nullptr;

  void advance(State next) { state = partner->state = next; }
};
using State = Operation::State;

enum class Presence : std::uint8_t { present, left, aborted };

/// It is held only briefly, and going to sleep on it would take far longer.
class Mutex {
 public:
  void lock() {
    while (!mutex_.try_lock()) std::this_thread::yield();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

struct Rank {
  /// This rank's operations that have no partner yet, oldest first.
  std::vector<Operation*> unmatched;
  Presence presence = Presence::present;
  std::condition_variable_any changed;
  /// Counts the notifications, for a waiter that has not gone to sleep yet.
  std::atomic<unsigned> news = 0;

  void notify() {
    ++news;
    changed.notify_all();
  }

  /// May return early. Waking takes longer than a peer's answer, so this yields before it sleeps.
  void await_news(std::unique_lock<Mutex>& lock, const Wait& how) {
    constexpr std::chrono::microseconds yield_time{100};
    const unsigned known = news;
    if (!how.background) {
      const auto until = std::min(how.deadline, Clock::now() + yield_time);
      lock.unlock();
      while (news == known && Clock::now() < until) std::this_thread::yield();
      lock.lock();
    }
    if (news == known) changed.wait_until(lock, how.deadline);
  }
};

struct World {
  explicit World(int size) : ranks(static_cast<std::size_t>(size)) {}

  /// Needs the mutex.
  void leave(int rank, Presence how) {
    if (ranks[rank].presence != Presence::present) return;
    ranks[rank].presence = how;
    for (Rank& other : ranks) other.notify();
  }

  /// Guards the ranks and every operation's state.
  Mutex mutex;
  std::vector<Rank> ranks;
};

class LocalFlight final : public Flight {
 public:
  LocalFlight(World& world, int rank, const Batch& batch) : world_(world), rank_(rank) {
    // Receives come first so that, when both ranks wait, each copies into its own cache.
    operations_.reserve(batch.receives.size() + batch.sends.size());
    for (const Message& message : batch.receives) operations_.push_back({message, false});
    for (const Message& message : batch.sends) operations_.push_back({message, true});

    const std::lock_guard lock(world_.mutex);
    check_present(rank_);
    self().unmatched.reserve(self().unmatched.size() + operations_.size());
    for (Operation& operation : operations_) match(operation);
  }

  ~LocalFlight() override {
    if (complete_) return;
    std::unique_lock lock(world_.mutex);
    for (Operation& operation : operations_) {
      // A peer starts no copy once this rank has left.
      if (operation.state != State::done) world_.leave(rank_, Presence::aborted);
      self().changed.wait(lock, [&] { return operation.state != State::copying; });
      std::erase(self().unmatched, &operation);
    }
  }

  bool wait(const Wait& how) override {
    std::unique_lock lock(world_.mutex);
    while (true) {
      if (Operation* ready = inspect()) {
        copy(*ready, lock);
      } else if (complete_ || Clock::now() >= how.deadline) {
        return complete_;
      } else {
        self().await_news(lock, how);
      }
    }
  }

  std::vector<int> pending() const override {
    const std::lock_guard lock(world_.mutex);
    std::vector<int> peers;
    for (const Operation& operation : operations_) {
      if (operation.state != State::done) peers.push_back(operation.message.peer);
    }
    return distinct(std::move(peers));
  }

 private:
  Rank& self() { return world_.ranks[rank_]; }

  void check_present(int rank) const {
    const Presence presence = world_.ranks[rank].presence;
    if (presence == Presence::present) return;
    fail_transport("rank ", rank,
                   presence == Presence::left ? " has closed its transport" : " has aborted");
  }

  void match(Operation& mine) {
    Rank& peer = world_.ranks[mine.message.peer];
    const auto found = std::find_if(peer.unmatched.begin(), peer.unmatched.end(), [&](auto* other) {
      return other->message.peer == rank_ && other->message.channel == mine.message.channel &&
             other->sends != mine.sends;
    });
    if (found == peer.unmatched.end()) {
      self().unmatched.push_back(&mine);
      return;
    }
    Operation& theirs = **found;
    peer.unmatched.erase(found);
    mine.partner = &theirs;
    theirs.partner = &mine;
    const auto [sent, room] = mine.sends ? std::pair(mine.message.bytes, theirs.message.bytes)
                                         : std::pair(theirs.message.bytes, mine.message.bytes);
    mine.advance(sent <= room ? State::matched : State::oversized);
    peer.notify();
  }

  /// Returns an operation that is ready to copy. If there is none, updates `complete_`.
  Operation* inspect() {
    check_present(rank_);
    bool complete = true;
    for (Operation& operation : operations_) {
      if (operation.state == State::done) continue;
      if (operation.state == State::oversized) {
        fail_transport("a message between ranks ", rank_, " and ", operation.message.peer,
                       " is longer than its receive");
      }
      check_present(operation.message.peer);
      if (operation.state == State::matched) return &operation;
      complete = false;
    }
    complete_ = complete;
    return nullptr;
  }

  void copy(Operation& mine, std::unique_lock<Mutex>& lock) {
    const Message& from = (mine.sends ? mine : *mine.partner).message;
    const Message& to = (mine.sends ? *mine.partner : mine).message;
    mine.advance(State::copying);
    lock.unlock();
    std::memcpy(to.data, from.data, from.bytes);
    lock.lock();
    mine.advance(State::done);
    world_.ranks[mine.message.peer].notify();
  }

  World& world_;
  int rank_;
  std::vector<Operation> operations_;
  bool complete_ = false;
};

class LocalTransport final : public Transport {
 public:
  LocalTransport(std::shared_ptr<World> world, int rank) : world_(std::move(world)), rank_(rank) {}
  ~LocalTransport() override { leave(Presence::left); }

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(world_->ranks.size()); }

  TransportTraits traits() const override { return {.in_process = true}; }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    return std::make_unique<LocalFlight>(*world_, rank_, batch);
  }

  void abort() noexcept override { leave(Presence::aborted); }

  std::vector<int> lost() override {
    const std::lock_guard lock(world_->mutex);
    std::vector<int> peers;
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank_ && world_->ranks[peer].presence == Presence::aborted) peers.push_back(peer);
    }
    return peers;
  }

 private:
  void leave(Presence how) {
    const std::lock_guard lock(world_->mutex);
    world_->leave(rank_, how);
  }

  std::shared_ptr<World> world_;
  int rank_;
};

}  // namespace
}  // namespace qccl::detail

std::vector<std::unique_ptr<qccl::Transport>> qccl::local_transports(int ranks) {
  if (ranks < 1) detail::reject("local_transports: ranks is ", ranks, ", expected at least 1");
  const auto world = std::make_shared<detail::World>(ranks);
  std::vector<std::unique_ptr<Transport>> transports;
  transports.reserve(world->ranks.size());
  for (int rank = 0; rank < ranks; ++rank) {
    transports.push_back(std::make_unique<detail::LocalTransport>(world, rank));
  }
  return transports;
}
