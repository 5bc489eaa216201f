#include "communicator/connect.hpp"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "communicator/arguments.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// What a rank tells the others of itself, as bytes.
struct Greeting {
  /// Changes whenever the messages between ranks do.
  std::uint64_t protocol = 1;
  std::uint64_t host = 0;
  std::uint64_t staging_bytes = 0, gpu_staging_bytes = 0, chunk_bytes = 0;
  double link_speed = 0;
};

struct Meeting {
  const Config& config;
  std::vector<Member> members;
};

std::uint64_t host_id(std::string_view name) {
  std::array<char, 256> system{};
  gethostname(system.data(), system.size() - 1);
  const char* variable = std::getenv("QCCL_HOST_ID");  // NOLINT(concurrency-mt-unsafe)
  if (name.empty() && variable != nullptr) name = variable;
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
  check("link_speed", &Greeting::link_speed);
}

Task meet(Lane& lane, const Call& call, Outcome& /*outcome*/) {
  Meeting& meeting = *static_cast<Meeting*>(call.result);
  const Config& config = meeting.config;
  Agreement agreement(lane, nullptr);
  agreement.listen();
  agreement.attempt([&] {
    describe(lane, call, agreement.mine);
    collective_limits(lane.fabric(), config, lane.ranks().size);
    agreement.attach(to_note(Greeting{.host = host_id(config.host),
                                      .staging_bytes = config.staging_bytes,
                                      .gpu_staging_bytes = config.gpu_staging_bytes,
                                      .chunk_bytes = config.chunk_bytes,
                                      .link_speed = config.link_speed}));
  });
  co_await agreement.reach();
  for (Member& member : meeting.members) {
    const auto greeting = from_note<Greeting>(agreement.note(member.name));
    check_alike(from_note<Greeting>(agreement.note(0)), greeting, member.name);
    member.host = greeting.host;
  }
}

}  // namespace

std::unique_ptr<Engine> connect(std::unique_ptr<Transport> transport, const Config& config) {
  if (!transport) reject("a Communicator needs a transport");
  const int rank = transport->rank(), size = transport->size();
  if (rank < 0 || rank >= size || size > max_ranks) {
    reject("the transport has rank ", rank, " of ", size, "; the limit is ", max_ranks, " ranks");
  }
  auto fabric = std::make_shared<Fabric>(std::move(transport));
  const int channel = fabric->claim_channels();
  Meeting meeting{config};
  meeting.members.reserve(static_cast<std::size_t>(size));
  for (int member = 0; member < size; ++member)
    meeting.members.push_back({member, channel, member});
  {
    // The ranks may not agree on anything else yet.
    Engine lobby(fabric, meeting.members, rank,
                 {.timeout = config.timeout, .while_waiting = config.while_waiting});
    if (Gpu* gpu = fabric->gpu()) gpu->set_timeout(lobby.config().timeout);
    lobby.run({.body = meet, .collective = Collective::connect, .result = &meeting});
  }
  return std::make_unique<Engine>(std::move(fabric), std::move(meeting.members), rank, config);
}

}  // namespace qccl::detail
