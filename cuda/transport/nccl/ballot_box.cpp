#include "cuda/transport/nccl/ballot_box.hpp"

#include <algorithm>

#include "support/poll.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

using namespace std::chrono_literals;

/// How many calls the host may run ahead of the GPU.
constexpr std::size_t ballots_at_a_time = 256;

}  // namespace

BallotBox::BallotBox(Failure& failure) : failure_(failure) { grow(); }

void BallotBox::grow() {
  const auto memory = allocate_pinned(ballots_at_a_time * sizeof(Papers));
  for (Papers& papers : std::span(reinterpret_cast<Papers*>(memory.get()), ballots_at_a_time)) {
    release(*ballots_.emplace_back(new Ballot{memory, &papers}));
  }
}

void BallotBox::release(Ballot& ballot) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(&ballot);
}

BallotBox::Ballot& BallotBox::take(const Tally& vote, std::optional<Collective> collective,
                                   bool capturing) {
  Ballot* ballot = nullptr;
  bool worth_waiting = false;
  const auto try_take = [&] {
    const std::lock_guard lock(mutex_);
    // With half of the ballots out in graphs, waiting would leave the GPU too little to do.
    worth_waiting = !capturing && 2 * in_graphs_.size() < ballots_.size();
    if (idle_.empty()) return false;
    ballot = idle_.back();
    idle_.pop_back();
    return true;
  };
  if (!try_take() && worth_waiting) {
    const IgnoreCaptures relaxed;
    poll_until(Clock::time_point::max(), [&] {
      failure_.check();
      const bool none_expected = collect();
      return try_take() || none_expected;
    });
  }
  while (ballot == nullptr && !try_take()) grow();
  *ballot->papers = {.tally = vote};
  ballot->collective = collective;
  ballot->arrived = false;
  return *ballot;
}

void BallotBox::expect(Ballot& ballot, int wire, cudaStream_t stream) {
  const Capture capture(stream);
  if (!capture) {
    record(ballot.counted.get(), stream);
    const std::lock_guard lock(mutex_);
    expected_[wire].push_back(&ballot);
    ++expected_count_;
    return;
  }
  ballot.in_graph = true;
  const auto let_go = [](void* held) { static_cast<Ballot*>(held)->in_graph = false; };
  cudaUserObject_t hold = nullptr;
  check_cuda(cudaUserObjectCreate(&hold, &ballot, let_go, 1, cudaUserObjectNoDestructorSync),
             "tying memory to a graph");
  check_cuda(cudaGraphRetainUserObject(capture.graph, hold, 1, cudaGraphUserObjectMove),
             "tying memory to a graph");
  const std::lock_guard lock(mutex_);
  in_graphs_.push_back(&ballot);
}

void BallotBox::judge(const Ballot& ballot) {
  const Tally& tally = ballot.papers->tally;
  if (!ballot.collective || tally.unanimous()) return;
  // A replay may be in the middle of merging it, which takes microseconds.
  if (!ballot.arrived) std::this_thread::sleep_for(1ms);
  failure_.publish(Failure::Kind::error,
                   concat(to_string(*ballot.collective), ": ", tally.verdict()));
}

bool BallotBox::collect() {
  const std::lock_guard lock(mutex_);
  // An abort, which follows a failure, ends a vote with nothing merged.
  std::erase_if(in_graphs_, [&](Ballot* ballot) {
    const bool destroyed = !ballot->in_graph;
    if (!failure_.happened()) judge(*ballot);
    if (destroyed) idle_.push_back(ballot);
    return destroyed;
  });
  for (std::deque<Ballot*>& ballots : expected_) {
    while (!ballots.empty() && has_happened(ballots.front()->counted.get()) &&
           !failure_.happened()) {
      Ballot& ballot = *ballots.front();
      ballot.arrived = true;
      judge(ballot);
      ballots.pop_front();
      --expected_count_;
      if (ballot.collective) idle_.push_back(&ballot);
    }
  }
  return !expecting();
}

bool BallotBox::captured() const {
  return std::ranges::any_of(ballots_, [](const auto& ballot) { return ballot->in_graph.load(); });
}

}  // namespace qccl::detail
