#include "engine/engine.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "engine/agreement.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// Of the staging memory that envelopes leave, collectives get three parts and all the pairs one.
constexpr std::size_t collective_parts = 3;

constexpr std::size_t mebibyte = std::size_t{1} << 20;

std::size_t pair_teams(int ranks) { return 2 * static_cast<std::size_t>(std::max(ranks - 1, 1)); }

}  // namespace

Team::Limits collective_limits(const SharedTransport& shared, Config config, int ranks) {
  if (config.timeout.count() <= 0) {
    reject("the timeout must be positive, not ", config.timeout.count(), " ms");
  }
  config.host = {};  // It points into the caller's memory, and has served.
  // Beyond this a deadline would overflow the clock.
  config.timeout = std::min<std::chrono::milliseconds>(config.timeout, std::chrono::years(100));
  if (!(config.link_speed >= 0))
    reject("link_speed is ", config.link_speed, ", but must not be negative");
  if (config.round_trip.count() < 0 || config.round_trip > std::chrono::hours(1)) {
    reject("round_trip is ", config.round_trip.count(), " us, but must be from 0 to an hour");
  }
  if (config.chunk_bytes > std::size_t{1} << 30) {
    reject("chunk_bytes is ", config.chunk_bytes, ", above the limit of 1 GiB");
  }

  if (config.gpu_staging_bytes < mebibyte) {
    reject("gpu_staging_bytes is ", config.gpu_staging_bytes, ", below the least of 1 MiB");
  }

  const std::size_t capacity = Agreement::capacity(shared, ranks, config);
  const std::size_t envelopes =
      Agreement::footprint(ranks, capacity) + pair_teams(ranks) * Agreement::footprint(2, capacity);
  if (const std::size_t least = std::max(mebibyte, envelopes + envelopes / 2);
      config.staging_bytes < least) {
    reject("staging_bytes is ", config.staging_bytes, ", and ", ranks, " ranks need ", least);
  }
  std::size_t host = config.staging_bytes - envelopes;
  std::size_t gpu = config.gpu_staging_bytes / mebibyte * mebibyte;
  if (shared.gpu() != nullptr && shared.stream_ordered() == nullptr) {
    // What is in flight on the GPU has a pinned copy on the host.
    host /= 2;
    gpu = std::min(gpu, host);
  }
  const auto share = [](std::size_t bytes) {
    return bytes / (collective_parts + 1) * collective_parts;
  };
  const Link given{config.link_speed, hop_of(config.round_trip)};
  return {config, Agreement::small_bytes(shared, ranks), capacity, share(host), share(gpu), given};
}

Engine::Engine(std::shared_ptr<SharedTransport> shared, std::vector<Member> members, int rank,
               const Team::Limits& limits)
    : shared_(std::move(shared)),
      members_(std::move(members)),
      rank_(rank),
      limits_(limits),
      counters_(rank),
      collectives_(*shared_, members_, rank, limits_, counters_) {}

Engine::Engine(const std::shared_ptr<SharedTransport>& shared, const std::vector<Member>& members,
               int rank, const Config& config)
    : Engine(shared, members, rank,
             collective_limits(*shared, config, static_cast<int>(members.size()))) {}

Engine::Engine(const Engine& parent, const std::vector<Member>& members, int rank, const Link& link)
    : Engine(parent.shared_, members, rank, [&] {
        Team::Limits limits =
            collective_limits(*parent.shared_, parent.config(), static_cast<int>(members.size()));
        limits.link = link;
        return limits;
      }()) {}

/// Receives come last, as an exception may give up on one, which fails whatever is left.
Engine::~Engine() {
  collectives_.finish();
  for (auto& [ends, queue] : pairs_) {
    if (ends.first == rank_) queue.finish();
  }
}

Queue& Engine::queue_for(const Call& call) {
  if (!call.point_to_point()) return collectives_;
  const int peer = call.root;
  if (peer < 0 || peer >= size() || peer == rank_) {
    reject(to_string(call.collective), ": on rank ", rank_, ", the peer is ", peer,
           ", but must be another rank below ", size());
  }
  const bool sending = call.collective == Collective::send;
  const std::pair pair = sending ? std::pair(rank_, peer) : std::pair(peer, rank_);
  const std::lock_guard lock(mutex_);
  if (const auto found = pairs_.find(pair); found != pairs_.end()) return found->second;

  // The sender is the root of a team of two.
  std::vector<Member> ends{members_[pair.first], members_[pair.second]};
  const int direction = ends[0].address < ends[1].address ? 1 : 2;
  for (Member& end : ends) end.channel += direction;
  Team::Limits limits = limits_;
  limits.config.deferred = false;
  limits.host_budget /= collective_parts * pair_teams(size());
  limits.gpu_budget /= collective_parts * pair_teams(size());
  return pairs_.try_emplace(pair, *shared_, std::move(ends), sending ? 0 : 1, limits, counters_)
      .first->second;
}

Request Engine::submit(const Call& call) {
  try {
    return Request(queue_for(call).submit(call));
  } catch (const ArgumentError&) {
    auto failed = std::make_shared<Job>(call);
    failed->shared = shared_;
    failed->finish(std::current_exception());
    return Request(std::move(failed));
  }
}

}  // namespace qccl::detail
