#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/call.hpp"
#include "engine/queue.hpp"
#include "qccl/request.hpp"
#include "qccl/stats.hpp"

namespace qccl::detail {

/// The most ranks that a communicator may have.
inline constexpr int max_ranks = 1 << 16;

/// The limits of a communicator's collectives. Throws ArgumentError for a bad `config`.
Team::Limits collective_limits(const SharedTransport& shared, Config config, int ranks);

/// What is behind a Communicator: a queue for its collectives, and one for each peer and direction
/// of send and recv that it has used, so that none of them waits for another.
class Engine {
 public:
  /// Throws ArgumentError for a bad `config`.
  Engine(const std::shared_ptr<SharedTransport>& shared, const std::vector<Member>& members,
         int rank, const Config& config);
  /// On the transport of `parent` and with its settings, for ranks that all know `link`.
  Engine(const Engine& parent, const std::vector<Member>& members, int rank, const Link& link);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }
  const std::shared_ptr<SharedTransport>& shared() const { return shared_; }
  const Config& config() const { return limits_.config; }
  /// What was known of the link when it was made. Any thread may ask.
  const Link& link() const { return link_; }
  const Team& collectives() const { return collectives_.team(); }
  Counters& counters() { return counters_; }

  void run(const Call& call) { queue_for(call).run(call); }
  Request submit(const Call& call);

 private:
  Engine(std::shared_ptr<SharedTransport> shared, std::vector<Member> members, int rank,
         const Team::Limits& limits);
  Queue& queue_for(const Call& call);

  std::shared_ptr<SharedTransport> shared_;
  std::vector<Member> members_;
  int rank_;
  Team::Limits limits_;
  Counters counters_;
  Queue collectives_;
  Link link_ = collectives().link();
  std::mutex mutex_;
  /// By sender and receiver.
  std::map<std::pair<int, int>, Queue> pairs_;
};

}  // namespace qccl::detail
