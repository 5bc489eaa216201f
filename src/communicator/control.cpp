#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "communicator/arguments.hpp"
#include "communicator/bodies.hpp"

namespace qccl::detail {

Task run_barrier(Lane& lane, const Call& call, Outcome& /*outcome*/) {
  Agreement agreement(lane, call.options.stream);
  describe(lane, call, agreement.mine);
  agreement.listen();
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
    agreement.attach(std::string(reinterpret_cast<const char*>(&mine), sizeof mine));
  });
  co_await agreement.reach();
  if (split.color < 0) co_return;

  std::vector<Ballot> ballots;
  for (int rank = 0; rank < ranks.size; ++rank) {
    Ballot ballot{};
    agreement.note(rank).copy(reinterpret_cast<char*>(&ballot), sizeof ballot);
    ballot.rank = rank;
    if (ballot.color == split.color) ballots.push_back(ballot);
  }
  std::stable_sort(ballots.begin(), ballots.end(),
                   [](const Ballot& a, const Ballot& b) { return a.key < b.key; });
  for (const Ballot& ballot : ballots) {
    const auto name = static_cast<int>(split.members.size());
    if (ballot.rank == ranks.rank) split.rank = name;
    split.members.push_back({lane.members()[ballot.rank].address, ballot.channel, name});
  }
}

}  // namespace qccl::detail
