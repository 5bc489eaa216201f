// When the lossless stage is used, given made-up times.

#include "engine/framing.hpp"

#include <vector>

#include "support/catch.hpp"

namespace qccl::detail {
namespace {

using namespace std::chrono_literals;

/// What a kind of call takes with and without frames.
struct Costs {
  Clock::duration plain, framed, coding;
  double ratio;
};

/// How many of `calls` the policy frames.
int framed_among(int calls, FramingPolicy& policy, const Costs& costs) {
  constexpr std::size_t bytes = 1 << 20;
  const FrameWork work{bytes, static_cast<std::size_t>(bytes / costs.ratio), 0, costs.coding};
  int framed = 0;
  for (int call = 0; call < calls; ++call) {
    const bool frames = policy.stance(7) == Stance::in_favor;
    policy.record(7, bytes, frames ? costs.framed : costs.plain, frames ? &work : nullptr);
    framed += frames ? 1 : 0;
  }
  return framed;
}

TEST_CASE("frames are used where they save time, and seldom tried where they do not") {
  constexpr Costs slow{8000us, 5400us, 300us, 1.5}, even{800us, 600us, 300us, 1.5},
      loopback{300us, 500us, 300us, 1.5}, noise{300us, 380us, 80us, 1};
  const auto framed_of_256 = [](const Costs& costs) {
    FramingPolicy policy(std::nullopt);
    return framed_among(256, policy, costs);
  };
  CHECK(framed_of_256(slow) == 256);
  CHECK(framed_of_256(even) >= 248);
  CHECK(framed_of_256(loopback) <= 5);
  CHECK(framed_of_256(noise) <= 4);

  FramingPolicy policy(std::nullopt);
  framed_among(100, policy, noise);
  framed_among(64, policy, {300us, 200us, 80us, 3});
  CHECK(framed_among(50, policy, {300us, 200us, 80us, 3}) >= 49);
  CHECK(policy.stance(8) == Stance::in_favor);
}

TEST_CASE("a setting overrides the policy, and ranks need not agree") {
  CHECK(FramingPolicy(true).stance(0) == Stance::always);
  CHECK(FramingPolicy(false).stance(0) == Stance::never);
  const auto conclusion = [](Collective collective, int root, const std::vector<int>& stances) {
    std::vector<Statement> statements(stances.size());
    for (std::size_t rank = 0; rank < stances.size(); ++rank) {
      statements[rank].descriptor.collective = collective;
      statements[rank].descriptor.root = root;
      statements[rank].descriptor.lossless = stances[rank] & 3;
    }
    return conclude_framing(statements);
  };
  using enum Collective;
  constexpr int never = Stance::never, no = Stance::against, yes = Stance::in_favor;
  CHECK(conclusion(all_reduce, 0, {never, never}) == Framing::never);
  CHECK(conclusion(all_reduce, 0, {never, Stance::always, no}) == Framing::always);
  CHECK(conclusion(all_reduce, 0, {no, no, yes}) == Framing::advised);
  CHECK(conclusion(all_reduce, 0, {yes, never}) == Framing::advised);
  CHECK(conclusion(all_reduce, 0, {no, never}) == Framing::declined);
  // The judge is a rank that receives.
  CHECK(conclusion(broadcast, 1, {no, yes}) == Framing::declined);
  CHECK(conclusion(reduce, 1, {no, yes}) == Framing::advised);
}

TEST_CASE("fast links, short calls and a window that is too narrow go without frames") {
  constexpr std::size_t large = 64 << 20, limit = 36 << 20;
  const Link gigabit{1e9, 30e-6, true};
  CHECK(may_pay(gigabit, large, large, limit));
  CHECK(!may_pay(gigabit, 8 << 10, 8 << 10, limit));
  CHECK(!may_pay({1e9, 0, false}, large, large, limit));
  CHECK(!may_pay({100e9, 5e-6, true}, large, large, limit));
  CHECK(may_pay({1e9, 0.02, true}, large, large, limit));
  CHECK(!may_pay({1e9, 0.1, true}, large, large, limit));
  CHECK(may_pay({1e9, 0.1, true}, large / 8, large / 8, limit));
}

}  // namespace
}  // namespace qccl::detail
