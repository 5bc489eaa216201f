// qccl-gpu-cost: what one call asks of NCCL and CUDA, for any layout of ranks and with no GPU.

#include <CLI/CLI.hpp>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "communicator/gpu_model.hpp"
#include "gpu_cost/counted_rank.hpp"
#include "perf/names.hpp"
#include "support/text.hpp"

namespace qccl::gpu_cost {
namespace {

using detail::reject;

struct Flags {
  std::string collective;
  std::string dtype = "float32";
  bool feedback = false;
  std::size_t layers = 0;
  std::string bytes = "25M";
  std::string format = "exact";
  int hosts = 1;
  std::vector<int> gpus{8};
  bool interleave = false;
  int rank = 0;
  double gigabits = 0;
};

/// The one of the `choices` that is called `name`.
template <class T>
T choose(const std::string& name, std::initializer_list<T> choices) {
  std::string names;
  for (const T choice : choices) {
    if (to_string(choice) == name) return choice;
    names += detail::concat(names.empty() ? "" : ", ", to_string(choice));
  }
  reject("'", name, "' is none of ", names);
}

void declare(CLI::App& app, Flags& flags) {
  app.add_option("collective", flags.collective,
                 "all_reduce, reduce_scatter, all_gather, broadcast, reduce or all_to_all")
      ->required();
  app.add_option("--hosts", flags.hosts, "How many hosts (1)")
      ->check(CLI::Range(1, detail::max_ranks));
  app.add_option("--gpus", flags.gpus, "GPUs a host (8). Hosts take the numbers of a list in turn")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1, 1024));
  app.add_flag("--interleave", flags.interleave, "Deal the ranks out to the hosts in turn");
  app.add_option("--rank", flags.rank, "The rank to count (0)");
  app.add_option("--bytes", flags.bytes, "Of the largest buffer (25M); K, M and G are binary");
  app.add_option("--format", flags.format, "exact, auto, or a lossy format such as int8");
  app.add_option("--dtype", flags.dtype, "float32, float16 or bfloat16");
  app.add_flag("--feedback", flags.feedback, "With error feedback");
  app.add_option("--layers", flags.layers, "As so many layers' gradients, with an equalizer")
      ->check(CLI::Range(1, 10000));
  app.add_option("--link", flags.gigabits,
                 "Gbit/s a host, or on one host a GPU. Adds the model's times")
      ->check(CLI::PositiveNumber);
}

/// Each rank's host.
std::vector<std::uint64_t> layout_of(const Flags& flags) {
  std::vector<std::pair<int, int>> places;
  for (int host = 0; host < flags.hosts; ++host) {
    for (int gpu = 0; gpu < flags.gpus[host % flags.gpus.size()]; ++gpu)
      places.emplace_back(gpu, host);
    if (places.size() > detail::max_ranks) reject("the limit is ", detail::max_ranks, " ranks");
  }
  if (flags.interleave) std::ranges::sort(places);
  std::vector<std::uint64_t> hosts(places.size());
  std::ranges::transform(places, hosts.begin(), &std::pair<int, int>::second);
  return hosts;
}

nlohmann::ordered_json report(const Flags& flags) {
  using enum Collective;
  const Job job{.collective = choose(flags.collective, {all_reduce, reduce_scatter, all_gather,
                                                        broadcast, reduce, all_to_all}),
                .bytes = perf::parse_bytes("--bytes", flags.bytes),
                .format = parse_format(flags.format),
                .dtype = choose(flags.dtype, {DType::float32, DType::float16, DType::bfloat16}),
                .feedback = flags.feedback,
                .layers = flags.layers,
                // An equalizer's first three calls update its scales.
                .warm_up = flags.layers > 0 ? 3 : 1};
  if (job.bytes > std::size_t{1} << 38) reject("--bytes is above the limit of 256G");
  if (job.format.adaptive && flags.gigabits == 0) reject("--format auto needs --link");
  const std::vector<std::uint64_t> hosts = layout_of(flags);
  if (flags.rank < 0 || flags.rank >= std::ssize(hosts)) {
    reject("--rank is ", flags.rank, ", but there are ", hosts.size(), " ranks");
  }
  const double link_speed =
      1e9 * flags.gigabits / (flags.hosts == 1 ? 1 : detail::Hosts(hosts).smallest());

  CountedRank rank(hosts, flags.rank, {.link_speed = link_speed});
  const Counts counts = rank.count(job);
  nlohmann::ordered_json json{
      {"groups", counts.groups},         {"sends", counts.sends},
      {"receives", counts.receives},     {"collectives", counts.collectives},
      {"kernels", counts.kernels},       {"peers", counts.peers.size()},
      {"copies", counts.copies},         {"waits", counts.waits},
      {"compressed", rank.compressed()}, {"qccl_bytes", CountedRank::own_bytes()}};
  if (flags.hosts == 1) json["nccl_bytes"] = CountedRank::nccl_bytes();
  if (link_speed == 0) return json;
  if (job.collective == reduce || job.collective == all_to_all) {
    reject("--link: the model does not cover ", to_string(job.collective));
  }
  const detail::GpuModel model{rank.hosts(), job.collective, job.dtype, job.bytes, link_speed};
  const detail::GpuWork work{counts.groups, counts.sends + counts.receives, counts.kernels};
  json["model_us"] = std::lround(1e6 * model.qccl(rank.compressed() ? job.format : exact, work));
  json["stock_model_us"] = std::lround(1e6 * model.stock());
  return json;
}

}  // namespace
}  // namespace qccl::gpu_cost

int main(int argc, char** argv) try {
  CLI::App app("Counts what one warm call asks of NCCL and CUDA on one rank. It needs no GPU.");
  qccl::gpu_cost::Flags flags;
  qccl::gpu_cost::declare(app, flags);
  CLI11_PARSE(app, argc, argv);
  std::cout << qccl::gpu_cost::report(flags) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "qccl-gpu-cost: " << error.what() << '\n';
  return 2;
}
