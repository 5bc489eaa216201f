#include <algorithm>
#include <vector>

#include "communicator/arguments.hpp"
#include "communicator/bodies.hpp"
#include "support/text.hpp"

namespace qccl::detail {

Task run_barrier(Lane& lane, const Call& call, Outcome& /*outcome*/) {
  Agreement agreement(lane, call.options.stream);
  describe(lane, call, agreement.mine);
  agreement.await();
  co_await agreement.reach();
}

Task run_split(Lane& lane, const Call& call, Outcome& /*outcome*/) {
  struct Ballot {
    int color, key, rank, channel;
  };
  Split& split = *static_cast<Split*>(call.result);
  const Ranks ranks = lane.ranks();

  Agreement agreement(lane, call.options.stream);
  agreement.listen();
  agreement.attempt([&] {
    describe(lane, call, agreement.mine);
    const Ballot mine{split.color, split.key, ranks.rank, lane.fabric().claim_channels()};
    agreement.attach(to_note(mine));
  });
  co_await agreement.reach();

  std::vector<Ballot> ballots;
  for (int rank = 0; rank < ranks.size; ++rank) {
    auto ballot = from_note<Ballot>(agreement.note(rank));
    ballot.rank = rank;
    if (ballot.channel < 0 || ballot.channel > max_channels - channels_per_communicator) {
      throw TransportError(concat("rank ", lane.name(rank), " sent a malformed channel"));
    }
    if (split.color >= 0 && ballot.color == split.color) ballots.push_back(ballot);
  }
  std::ranges::sort(ballots, {}, [](const Ballot& b) { return std::pair(b.key, b.rank); });
  for (const Ballot& ballot : ballots) {
    const auto name = static_cast<int>(split.members.size());
    if (ballot.rank == ranks.rank) split.rank = name;
    const Member& member = lane.members()[ballot.rank];
    split.members.push_back({member.address, ballot.channel, name, member.host});
  }

  StreamOrdered* const transport = lane.fabric().stream_ordered();
  if (transport == nullptr) co_return;
  const std::vector<int> addresses = addresses_of(split.members);
  const bool is_new = !addresses.empty() && transport->clique(lane.wire(), addresses) == nullptr;
  std::string invitation = is_new && split.rank == 0 ? transport->invite() : "";
  co_await agreement.share(std::move(invitation));
  if (is_new) transport->join(addresses, agreement.note(ballots[0].rank));
}

}  // namespace qccl::detail
