#include <algorithm>
#include <vector>

#include "communicator/arguments.hpp"
#include "communicator/bodies.hpp"
#include "support/text.hpp"

namespace qccl::detail {

Task run_barrier(CallContext& context, const Call& call, Outcome& /*outcome*/) {
  Agreement agreement(context, call.options.stream);
  describe(context.team, call, agreement.mine);
  agreement.await();
  co_await agreement.reach();
}

Task run_split(CallContext& context, const Call& call, Split& split) {
  struct Ballot {
    int color, key, rank, channel;
  };
  const Ranks ranks = context.team.ranks();

  Agreement agreement(context, call.options.stream);
  agreement.listen();
  agreement.attempt([&] {
    describe(context.team, call, agreement.mine);
    const Ballot mine{split.color, split.key, ranks.rank, context.team.shared().claim_channels()};
    agreement.attach(to_note(mine));
  });
  co_await agreement.reach();

  std::vector<Ballot> ballots;
  for (int rank = 0; rank < ranks.size; ++rank) {
    auto ballot = from_note<Ballot>(agreement.note(rank));
    ballot.rank = rank;
    if (ballot.channel < 0 || ballot.channel > max_channels - channels_per_communicator) {
      throw TransportError(concat("rank ", context.team.name(rank), " sent a malformed channel"));
    }
    if (split.color >= 0 && ballot.color == split.color) ballots.push_back(ballot);
  }
  std::ranges::sort(ballots, {}, [](const Ballot& b) { return std::pair(b.key, b.rank); });
  for (const Ballot& ballot : ballots) {
    const auto name = static_cast<int>(split.members.size());
    if (ballot.rank == ranks.rank) split.rank = name;
    const Member& member = context.team.members()[ballot.rank];
    split.members.push_back({member.address, ballot.channel, name, member.host});
  }

  StreamOrdered* const transport = context.team.shared().stream_ordered();
  if (transport == nullptr) co_return;
  const std::vector<int> addresses = addresses_of(split.members);
  const bool is_new =
      !addresses.empty() && transport->clique(context.team.wire(), addresses) == nullptr;
  std::string invitation = is_new && split.rank == 0 ? transport->invite() : "";
  co_await agreement.share(std::move(invitation));
  if (is_new) transport->join(addresses, agreement.note(ballots[0].rank));
}

}  // namespace qccl::detail
