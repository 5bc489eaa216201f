#pragma once

#include <functional>
#include <span>

#include "memory.hpp"
#include "settings.hpp"
#include "world.hpp"

namespace qccl::perf {

/// Something that all ranks do, which stands for `Settings::calls_at_once` calls, and where its
/// median time goes.
struct Contender {
  std::function<void()> run;
  double* time;
  /// Not timed.
  std::function<void()> prepare = [] {};
};

/// Times the contenders in turn, round after round, so that they meet the same noise. Each timing
/// starts at a barrier.
void time_in_turn(World& world, Memory& memory, const Settings& settings,
                  std::span<const Contender> contenders);

/// A fixed amount of arithmetic that takes about `microseconds` on this rank when nothing else
/// runs.
std::function<void()> computation_lasting(double microseconds);

}  // namespace qccl::perf
