// Chooses the trials, runs each under a supervisor process, and sums them up.

#include <getopt.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <regex>
#include <span>
#include <utility>

#include "faults/trial.hpp"

namespace qccl::faults {
namespace {

constexpr const char* usage = R"(usage: %s [OPTIONS] [PATTERN]

Runs the scenarios whose names, such as kill/middle, have a match of the regular expression.

  --trials N   of each scenario (1). Odd seeds have 3 ranks, and even ones 4.
  --seed N     of the first trial (1). The next trials count up from it.
  --within MS  the longest that an error may take, after the fault or the deadline (15000)
  --jobs N     trials at a time (1)
)";

/// CTest reports this status as a skip.
constexpr int skipped_status = 77;

struct Settings {
  unsigned long trials = 1, seed = 1, within_ms = 15000, jobs = 1;
  std::regex pattern{""};
};

Settings parse(int argc, char** argv) {
  Settings settings;
  const std::array values{&settings.trials, &settings.seed, &settings.within_ms, &settings.jobs};
  const std::array<option, 6> options{{{"trials", required_argument, nullptr, 0},
                                       {"seed", required_argument, nullptr, 0},
                                       {"within", required_argument, nullptr, 0},
                                       {"jobs", required_argument, nullptr, 0},
                                       {"help", no_argument, nullptr, 'h'}}};
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  for (int index = 0, code = 0;
       (code = getopt_long(argc, argv, "", options.data(), &index)) >= 0;) {
    if (code == 'h') return {.trials = 0};
    if (code != 0) throw std::invalid_argument("an option");
    *values[index] = std::stoul(optarg);
  }
  if (optind < argc) settings.pattern = argv[optind++];
  if (optind < argc) throw std::invalid_argument("a second pattern");
  return settings;
}

/// Each fault, with the moments at which a rank can have it.
std::vector<Trial> scenarios() {
  using enum Fault;
  using enum Moment;
  const std::vector<std::pair<Fault, std::vector<Moment>>> table{
      {kill, {set_up, before, middle, in_flight, tear_down, busy, subgroup, third}},
      {exit, {set_up, before, middle, in_flight, tear_down, subgroup}},
      {leave, {before, in_flight}},
      {exception, {set_up, before, in_flight, tear_down, busy, third}},
      {abort, {before, middle, in_flight, subgroup}},
      {stop, {set_up, before, middle, in_flight, tear_down}},
      {skip, {before, in_flight}},
      {cut, {set_up, before, middle, in_flight, tear_down}},
      {slow, {before}},
      {finish, {subgroup}}};
  std::vector<Trial> all;
  for (const auto& [fault, moments] : table) {
    for (const Moment moment : moments) all.push_back({fault, moment});
  }
  return all;
}

std::vector<Trial> choose(const Settings& settings, const Launcher& launcher) {
  std::vector<Trial> trials;
  for (Trial trial : scenarios()) {
    if (!std::regex_search(trial.scenario(), settings.pattern)) continue;
    if (launcher.is_mpi && (trial.fault == Fault::cut || trial.moment == Moment::set_up)) continue;
    for (unsigned long i = 0; i < settings.trials; ++i) {
      trial.seed = settings.seed + trials.size();
      trial.ranks = trial.seed % 2 == 1 ? 3 : 4;
      trial.variant = trial.seed / 2 % 2 == 1;
      trial.victim = static_cast<int>(trial.seed / 4 % trial.ranks);
      trials.push_back(trial);
    }
  }
  return trials;
}

/// Prints a line for each scenario, and returns the exit status.
int sum_up(std::span<const Trial> trials, std::span<const Verdict> verdicts, std::size_t each) {
  using enum Verdict::Kind;
  for (std::size_t first = 0; first < trials.size(); first += each) {
    const auto own = verdicts.subspan(first, each);
    std::printf("%-18s", trials[first].scenario().c_str());
    if (own[0].kind == skipped) {
      std::puts("skipped: no right to make a network namespace");
      continue;
    }
    std::printf("%td of %zu passed, slowest error %ld ms after the %s\n",
                std::ranges::count(own, passed, &Verdict::kind), each,
                static_cast<long>(std::ranges::max(own, {}, &Verdict::delay).delay / 1ms),
                trials[first].silent() ? "deadline" : "fault");
    if (const auto crashes = std::ranges::count(own, gloo_crashed, &Verdict::kind)) {
      std::printf("%18sin %td, Gloo ended a process while it was connecting\n", "", crashes);
    }
  }
  if (std::ranges::count(verdicts, failed, &Verdict::kind) > 0) return 1;
  return std::ranges::count(verdicts, skipped, &Verdict::kind) > 0 ? skipped_status : 0;
}

}  // namespace

int run_trials(int argc, char** argv, const Launcher& launcher) {
  Settings settings;
  std::vector<Trial> trials;
  try {
    settings = parse(argc, argv);
    trials = choose(settings, launcher);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cannot read the arguments: %s\n", error.what());
  }
  if (trials.empty()) {
    std::fprintf(stderr, usage, argv[0]);
    return 2;
  }

  // Zeros are a failure, which is what a supervisor that crashes leaves.
  auto* verdicts =
      static_cast<Verdict*>(mmap(nullptr, trials.size() * sizeof(Verdict), PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  for (std::size_t i = 0; i < trials.size(); ++i) {
    if (i >= settings.jobs) wait(nullptr);
    if (fork() != 0) continue;
    verdicts[i] = supervise(trials[i], launcher, std::chrono::milliseconds(settings.within_ms));
    std::fflush(stdout);
    std::_Exit(0);
  }
  while (wait(nullptr) > 0) {
  }
  return sum_up(trials, {verdicts, trials.size()}, settings.trials);
}

}  // namespace qccl::faults
