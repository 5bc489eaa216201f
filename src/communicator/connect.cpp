#include "communicator/connect.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "communicator/arguments.hpp"
#include "communicator/link_speed.hpp"
#include "support/switches.hpp"
#include "support/text.hpp"
#include "transport/shm/rendezvous.hpp"
#include "transport/shm/transport.hpp"

namespace qccl::detail {
namespace {

/// What a rank tells the others of itself, as bytes.
struct Greeting {
  /// Changes whenever the messages between ranks do.
  std::uint64_t protocol = 3;
  std::uint64_t host = 0;
  std::uint64_t staging_bytes = 0, gpu_staging_bytes = 0, chunk_bytes = 0, exact_below_bytes = 0;
  std::int64_t round_trip = 0;
  double link_speed = 0;
  /// Empty if the rank will not share memory.
  shm::Invitation invitation;
};

struct Meeting {
  const Config& config;
  /// Shared memory is the only way that will do.
  bool insists = false;
  std::vector<Member> members;
  /// Set on all ranks or on none.
  std::unique_ptr<shm::Host> host;
};

class SharedNeighbours final : public Neighbours {
 public:
  SharedNeighbours(std::unique_ptr<shm::Host> host, std::span<const Member> members)
      : host_(std::move(host)) {
    for (const Member& member : members) {
      if (shm::Peer* peer = host_->find(member.address)) peers_.push_back(peer);
    }
  }

  std::vector<int> lost() override { return host_->lost(); }
  std::vector<int> aborted() override {
    std::vector<int> ranks;
    for (const shm::Peer* peer : peers_) {
      if (peer->status().state == shm::Status::State::aborted) ranks.push_back(peer->rank());
    }
    return ranks;
  }
  void abort() noexcept override { host_->leave(shm::Status::State::aborted); }

 private:
  std::unique_ptr<shm::Host> host_;
  std::vector<const shm::Peer*> peers_;
};

bool wants_shared_memory(const SharedTransport& shared, const Config& config) {
  // There it carries no data, only word of a neighbor's end.
  if (shared.stream_ordered() != nullptr) return true;
  return config.shared_memory && shm_switch.on() && !shared.traits().in_process &&
         !shared.traits().lends;
}

/// What went wrong in a step of setting up shared memory, if anything did.
template <class Step>
std::string obstacle_to(int rank, Step step) {
  try {
    step();
    return {};
  } catch (const TransportError& error) {
    return concat("rank ", rank, " cannot share memory: ", error.what());
  }
}

/// Throws Refusal on all ranks if any cannot reach a neighbor.
Task share_memory(Agreement& agreement, Meeting& meeting, int rank,
                  std::optional<shm::Rendezvous>& rendezvous) {
  std::vector<shm::Neighbor> neighbors;
  for (const Member& member : meeting.members) {
    const shm::Invitation invitation = from_note<Greeting>(agreement.note(member.name)).invitation;
    if (!invitation) throw Refusal(concat("rank ", member.name, " cannot open a Unix socket"));
    if (member.host == meeting.members[rank].host) neighbors.push_back({member.name, invitation});
  }
  std::string obstacle = obstacle_to(rank, [&] { rendezvous->call(rank, neighbors); });
  co_await agreement.settle(obstacle);

  // Whether a late rank is slow or stuck is for the next exchange to find out.
  const auto timeout =
      std::min<std::chrono::milliseconds>(meeting.config.timeout, std::chrono::seconds(10));
  std::unique_ptr<shm::Host> host;
  obstacle =
      obstacle_to(rank, [&] { host = rendezvous->trade(meeting.config.staging_bytes, timeout); });
  rendezvous.reset();  // Hanging up ends the waits for a rank that has given up.
  co_await agreement.settle(obstacle);
  meeting.host = std::move(host);
}

std::uint64_t host_id(std::string_view name) {
  std::array<char, 256> system{};
  gethostname(system.data(), system.size() - 1);
  if (name.empty()) name = environment("QCCL_HOST_ID");
  if (name.empty()) name = system.data();
  return hash_bytes(std::as_bytes(std::span(name)));
}

void check_alike(const Greeting& first, const Greeting& other, int rank) {
  const auto check = [&](std::string_view field, auto Greeting::* value) {
    if (first.*value == other.*value) return;
    throw Refusal(disagreement(field, 0, concat(first.*value), rank, concat(other.*value)));
  };
  check("qccl's protocol version", &Greeting::protocol);
  check("staging_bytes", &Greeting::staging_bytes);
  check("gpu_staging_bytes", &Greeting::gpu_staging_bytes);
  check("chunk_bytes", &Greeting::chunk_bytes);
  check("exact_below_bytes", &Greeting::exact_below_bytes);
  check("round_trip, in microseconds", &Greeting::round_trip);
  check("link_speed", &Greeting::link_speed);
}

Task meet(CallContext& context, const Call& call, Meeting& meeting) {
  const Config& config = meeting.config;
  const int rank = context.team.ranks().rank, size = context.team.ranks().size;
  std::optional<shm::Rendezvous> rendezvous;
  Agreement agreement(context, nullptr);
  agreement.listen();
  agreement.attempt([&] {
    describe(context.team, call, agreement.mine);
    collective_limits(context.team.shared(), config, size);
    shm_switch.check();
    log_switch.check();
    lossless_switch.check();
    if (meeting.insists || wants_shared_memory(context.team.shared(), config)) {
      obstacle_to(rank, [&] { rendezvous.emplace(); });
    }
    agreement.attach(
        to_note(Greeting{.host = host_id(config.host),
                         .staging_bytes = config.staging_bytes,
                         .gpu_staging_bytes = config.gpu_staging_bytes,
                         .chunk_bytes = config.chunk_bytes,
                         .exact_below_bytes = config.exact_below_bytes,
                         .round_trip = config.round_trip.count(),
                         .link_speed = config.link_speed,
                         .invitation = rendezvous ? rendezvous->invitation() : shm::Invitation{}}));
  });
  co_await agreement.reach();
  std::set<std::uint64_t> hosts;
  for (Member& member : meeting.members) {
    const auto greeting = from_note<Greeting>(agreement.note(member.name));
    check_alike(from_note<Greeting>(agreement.note(0)), greeting, member.name);
    member.host = greeting.host;
    hosts.insert(member.host);
  }

  if (meeting.insists && hosts.size() > 1) {
    throw Refusal(
        concat("shared memory alone serves one host, and the ranks are on ", hosts.size()));
  }
  if (!meeting.insists && std::ssize(hosts) == size) co_return;
  try {
    co_await share_memory(agreement, meeting, rank, rendezvous);
  } catch (const Refusal&) {
    if (meeting.insists) throw;
  }
}

/// Holds the meeting, and returns the transport for what follows.
std::unique_ptr<Transport> convene(std::unique_ptr<Transport> transport, Meeting& meeting) {
  if (!transport) reject("a Communicator needs a transport");
  const int rank = transport->rank(), size = transport->size();
  if (rank < 0 || rank >= size || size > max_ranks) {
    reject("the transport has rank ", rank, " of ", size, "; the limit is ", max_ranks, " ranks");
  }
  auto shared = std::make_shared<SharedTransport>(std::move(transport));
  const int channel = shared->claim_channels();
  meeting.members.reserve(static_cast<std::size_t>(size));
  for (int member = 0; member < size; ++member)
    meeting.members.push_back({member, channel, member});
  {
    // The ranks may not agree on anything else yet.
    const Config& config = meeting.config;
    Engine lobby(shared, meeting.members, rank,
                 {.timeout = config.timeout,
                  .while_waiting = config.while_waiting,
                  .on_gpu_failure = config.on_gpu_failure});
    if (Gpu* gpu = shared->gpu()) gpu->configure(lobby.config());
    const auto body = [&](CallContext& context, const Call& call, Outcome& /*outcome*/) {
      return meet(context, call, meeting);
    };
    lobby.run({body, Collective::connect});
  }
  if (meeting.host && shared->stream_ordered() != nullptr) {
    shared->stream_ordered()->watch(
        std::make_unique<SharedNeighbours>(std::move(meeting.host), meeting.members));
  }
  transport = std::move(*shared).release();
  if (!meeting.host) return transport;
  return shm::wrap(std::move(transport), std::move(meeting.host));
}

}  // namespace

std::unique_ptr<Engine> connect(std::unique_ptr<Transport> transport, const Config& config) {
  Meeting meeting{config};
  auto shared = std::make_shared<SharedTransport>(convene(std::move(transport), meeting));
  shared->claim_channels();  // Those of the meeting, which its members keep.
  const int rank = shared->transport().rank();

  // How staging memory is divided depends on the link, so another engine measures that.
  Engine surveyor(shared, meeting.members, rank, config);
  if (surveyor.link().networked && !shared->traits().in_process) {
    const auto body = [](CallContext& context, const Call& /*call*/, Outcome& /*outcome*/) {
      return survey_link(context);
    };
    surveyor.run({.body = body, .collective = Collective::connect, .options = {.counted = false}});
  }
  return std::make_unique<Engine>(surveyor, meeting.members, rank, surveyor.collectives().link());
}

}  // namespace qccl::detail

std::unique_ptr<qccl::Transport> qccl::shm_transport(std::unique_ptr<Transport> bootstrap,
                                                     const Config& config) {
  detail::Meeting meeting{.config = config, .insists = true};
  return detail::convene(std::move(bootstrap), meeting);
}
