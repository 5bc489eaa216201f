// Shows that no event wait of the transports can go: the GPU cases reach every one in the source,
// and fail without any one. A wait in a shared function counts once for each of its callers.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>

#include "simulated.hpp"

namespace qccl::conformance {
namespace {

using simulator::WaitSite;

constexpr int ranks = 2;

struct Run {
  const Case* what;
  bool nccl;
  Clock::duration time;
};

std::size_t waits_in_source() {
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(QCCL_TRANSPORT_SOURCE)) {
    if (!entry.is_regular_file()) continue;
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      for (const char* call : {"cudaStreamWaitEvent(", "cudaEventSynchronize("}) {
        count += line.find(call) != std::string::npos ? 1 : 0;
      }
    }
  }
  return count;
}

/// In a process of its own, since a missing wait may crash it.
bool fails_without(const WaitSite& site, const Run& run) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(simulate(*run.what, ranks, {.nccl = run.nccl, .dropped = site}).empty() ? 0 : 1);
  }
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && status != 0;
}

int check_waits() {
  std::map<WaitSite, std::vector<Run>> reached;
  for (const Case& each : cases()) {
    if (!each.name.starts_with("GPU:") || each.min_ranks > ranks) continue;
    for (const bool nccl : {false, true}) {
      if ((nccl ? each.not_on_nccl : each.only_on_nccl) != nullptr) continue;
      const auto start = Clock::now();
      if (const Verdict verdict = simulate(each, ranks, {nccl}); !verdict.empty()) {
        std::printf("FAILED with every wait in place: %s\n%s", each.name.c_str(), verdict.c_str());
        return 1;
      }
      const Run run{&each, nccl, Clock::now() - start};
      for (const WaitSite& site : simulator::wait_sites()) reached[site].push_back(run);
    }
  }

  std::set<void*> calls;
  std::size_t needless = 0;
  for (auto& [site, runs] : reached) {
    calls.insert(site.call);
    std::ranges::sort(runs, {}, &Run::time);
    const auto failing = std::ranges::find_if(
        runs, [&, &site = site](auto& run) { return fails_without(site, run); });
    needless += failing == runs.end() ? 1 : 0;
    std::printf("the wait at %p, called from %p: %s\n", site.call, site.caller,
                failing == runs.end() ? "NO CASE NEEDS IT" : failing->what->name.c_str());
  }
  const std::size_t written = waits_in_source();
  std::printf("%zu of the %zu waits in the source were reached, in %zu ways; %zu are not needed\n",
              calls.size(), written, reached.size(), needless);
  return calls.size() == written && written > 0 && needless == 0 ? 0 : 1;
}

}  // namespace
}  // namespace qccl::conformance

int main() { return qccl::conformance::check_waits(); }
