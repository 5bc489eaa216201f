#include "timing.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

namespace qccl::perf {
namespace {

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

double one_time(const std::vector<double>& by_rank, Across across) {
  switch (across) {
    case Across::first:
      return by_rank[0];
    case Across::mean:
      return std::reduce(by_rank.begin(), by_rank.end()) / static_cast<double>(by_rank.size());
    case Across::fastest:
      return std::ranges::min(by_rank);
    default:
      return std::ranges::max(by_rank);
  }
}

// Each step needs the last, so the compiler can neither drop nor shorten the loop.
[[gnu::noinline]] void compute(std::uint64_t steps) {
  volatile double state = 0.5;
  double x = state;
  for (std::uint64_t i = 0; i < steps; ++i) x = 3.9 * x * (1 - x);
  state = x;
}

}  // namespace

void time_in_turn(World& world, Memory& memory, const Settings& settings,
                  std::span<const Contender> contenders) {
  std::vector<std::function<void()>> batches;
  for (const Contender& contender : contenders) {
    batches.emplace_back([&] {
      for (int call = 0; call < settings.calls_per_timing; call += settings.calls_at_once()) {
        contender.run();
        if (settings.blocking != Blocking::none) memory.synchronize();
        if (settings.blocking == Blocking::wait_and_barrier) world.barrier();
      }
    });
    if (settings.graph_launches == 0) continue;
    contender.run();  // What a first call sets up cannot be captured.
    memory.synchronize();
    batches.back() = memory.capture(batches.back());
  }
  const int launches = std::max(settings.graph_launches, 1);
  std::vector<std::vector<double>> times(contenders.size());
  for (int round = -settings.warmups; round < settings.iterations; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      contenders[i].prepare();
      world.barrier();
      const Clock::time_point start = Clock::now();
      for (int launch = 0; launch < launches; ++launch) batches[i]();
      if (!settings.host_time) memory.synchronize();
      const double time = microseconds_since(start) / settings.calls_per_timing / launches;
      memory.synchronize();
      const double agreed = one_time(world.gather(time), settings.across);
      if (round >= 0) times[i].push_back(agreed);
    }
  }
  for (std::size_t i = 0; i < contenders.size(); ++i) *contenders[i].time = median(times[i]);
}

std::function<void()> computation_lasting(double microseconds) {
  constexpr std::uint64_t trial_steps = 1 << 18;
  std::vector<double> trials(9);
  for (double& trial : trials) {
    const Clock::time_point start = Clock::now();
    compute(trial_steps);
    trial = microseconds_since(start);
  }
  const auto steps = static_cast<std::uint64_t>(trial_steps * microseconds / median(trials));
  return [steps] { compute(steps); };
}

}  // namespace qccl::perf
