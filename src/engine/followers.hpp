#pragma once

#include <cstddef>
#include <span>

#include "engine/job.hpp"

// The followers of a call are the next ones in its queue that run beside it.
namespace qccl::detail {

/// As many as a descriptor can count.
inline constexpr std::size_t most_followers = 255;

/// How many of the jobs after the first can be under way beside it and each other. Two cannot if
/// one writes memory that the other uses, or if either needs the team's workspace to itself.
std::size_t count_followers(Team& team, std::span<Job* const> jobs);

/// Gives the call with this `number`, among so many followers, its share of the memory for their
/// envelopes.
void share_envelopes(CallContext& follower, std::size_t number, std::size_t followers);

}  // namespace qccl::detail
