// Chooses how the ranks start and what connects them, and turns errors into one line.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "contenders.hpp"
#include "refuse.hpp"
#include "sweep.hpp"

namespace qccl::perf {
namespace {

constexpr int default_threads = 2;

bool started_by_mpirun() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

std::string default_transport(const Settings& settings) {
  if (settings.spawn == 0 && (connect_mpi != nullptr || started_by_mpirun())) return "mpi";
  return settings.spawn != 0 && connect_gloo != nullptr ? "gloo" : "local";
}

// Null where this build lacks the transport.
std::map<std::string, Connect> transports() {
  return {{"mpi", connect_mpi},
          {"gloo", connect_gloo},
          {"local", connect_local},
          {"nccl", connect_nccl}};
}

std::string built_transports(std::string_view separator) {
  std::string names = fmt::format("auto{}shm", separator);
  for (const auto& [name, connect] : transports()) {
    if (connect != nullptr) names.append(separator).append(name);
  }
  return names;
}

Connect connector(const std::string& name) {
  const bool known = transports().contains(name);
  if (known && transports().at(name) != nullptr) return transports().at(name);
  refuse("{} transport '{}'; this build has {}", known ? "unavailable" : "unknown", name,
         built_transports(", "));
}

MakeMemory memory_maker(const std::string& device) {
  if (device == "cpu") return host_memory;
  if (device == "cuda" && cuda_memory != nullptr) return cuda_memory;
  refuse("{} device '{}'; this build has cpu{}", device == "cuda" ? "unavailable" : "unknown",
         device, cuda_memory != nullptr ? ", cuda" : "");
}

void complain(std::string message) {
  std::ranges::replace(message, '\n', ' ');
  fmt::print(stderr, "qccl-perf: {}\n", message);
}

// An ArgumentError is the same on all ranks, so one reports it. Any other leaves peers waiting.
RankMain guarded(RankMain body) {
  return [body = std::move(body)](World& world) {
    int status = EXIT_FAILURE;
    try {
      status = body(world);
    } catch (const ArgumentError& error) {
      if (world.rank() == 0) complain(error.what());
    } catch (const std::exception& error) {
      complain(fmt::format("rank {}: {}", world.rank(), error.what()));
      world.abort();
    }
    // The first rank to exit with a failure gets the others killed, so let them finish printing.
    std::fflush(stdout);
    world.barrier();
    return status;
  };
}

// Runs `body`, which measures nothing, on the ranks that are there already.
int run_as_started(RankMain body) {
  const RankMain rank_main = guarded(std::move(body));
  return started_by_mpirun() && run_mpi != nullptr ? run_mpi(false, rank_main)
                                                   : run_threads(1, rank_main);
}

int run(Settings settings) {
  if (settings.list_transports) settings.help = built_transports("\n") + "\n";
  if (!settings.help.empty()) {
    return run_as_started([&](World& world) {
      if (world.rank() == 0) fmt::print("{}", settings.help);
      return EXIT_SUCCESS;
    });
  }
  settings.config.shared_memory = settings.transport == "auto";
  const bool named = settings.transport != "auto" && settings.transport != "shm";
  const std::string base = named ? settings.transport : default_transport(settings);
  const MakeMemory memory = memory_maker(settings.device);
  const Connect connect = connector(base);
  const RankMain rank_main =
      guarded([&](World& world) { return sweep(world, connect, settings, memory); });

  const bool threads = base == "local";
  if (started_by_mpirun() && (threads || settings.spawn != 0)) {
    refuse("{} starts its own ranks, so run it without mpirun",
           threads ? "--transport local" : "--spawn");
  }
  if (threads)
    return run_threads(settings.spawn != 0 ? settings.spawn : default_threads, rank_main);
  if (settings.spawn != 0) {
    if (base == "mpi") refuse("--transport mpi needs mpirun, not --spawn");
    return run_processes(settings.spawn, rank_main);
  }
  if (run_mpi == nullptr) refuse("this build has no MPI, so start the ranks with --spawn N");
  return run_mpi(settings.overlap, rank_main);
}

}  // namespace
}  // namespace qccl::perf

int main(int argc, char** argv) {
  using namespace qccl::perf;
  try {
    return run(parse_settings(argc, argv));
  } catch (const std::exception& error) {
    return run_as_started([&](World&) -> int { refuse("{}", error.what()); });
  }
}
