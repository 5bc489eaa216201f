#include "settings.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>

#include "names.hpp"
#include "refuse.hpp"

namespace qccl::perf {
namespace {

constexpr int max_count = 1'000'000;
constexpr int max_spawn = 256;
constexpr std::size_t max_sizes = 100'000;

// Flags whose values are not yet in the form that Settings holds.
struct Flags {
  std::string collectives = "all_reduce";
  std::string types = "float";
  std::string ops = "sum";
  std::string formats = "exact";
  std::string min_bytes;
  std::string max_bytes;
  std::string step_bytes = "1M";
  std::string root = "0";
  std::string chunk = "0";
  std::string staging = std::to_string(Config{}.staging_bytes);
  std::string gpu_staging = std::to_string(Config{}.gpu_staging_bytes);
  std::string exact_below = std::to_string(Config{}.exact_below_bytes);
  int step_factor = 1;
  int across = static_cast<int>(Across::slowest);
  int timeout = 0;
  int in_place = 1;
  int tensors = 1;
  int gpus = 1;
  int threads = 1;
  int blocking = 0;
  int host_time = 0;
  int timestamps = 0;
  int ignored = 0;
  double round_trip = 0;
  std::string device;
};

// Makes an option's number, with one of these units after it, a number of the unit that is 1.
CLI::Validator with_unit(const std::map<std::string, double>& units) {
  return CLI::AsNumberWithUnit(units, CLI::AsNumberWithUnit::CASE_INSENSITIVE).description("");
}

void declare(CLI::App& app, Flags& flags, Settings& settings) {
  const auto text = [&](const char* name, std::string& value, const std::string& help) {
    app.add_option(name, value, help)->capture_default_str();
  };
  const auto number = [&](const char* name, int& value, int least, int most, const char* help) {
    app.add_option(name, value, help)
        ->capture_default_str()
        ->check(CLI::Range(least, most).description(""));
  };
  app.option_defaults()->take_last();

  text("collective", flags.collectives,
       "all_reduce, all_gather, broadcast, reduce_scatter, all_to_all, reduce, sendrecv, barrier");
  text("-b,--minbytes", flags.min_bytes, "First size (32M); K, M and G are binary");
  text("-e,--maxbytes", flags.max_bytes, "Last size (32M)");
  text("-i,--stepbytes", flags.step_bytes, "Added to each size to give the next");
  number("-f,--stepfactor", flags.step_factor, 1, max_count, "If over 1, multiplies each size");
  number("-n,--iters", settings.iterations, 1, max_count, "Timed rounds");
  number("-w,--warmup_iters", settings.warmups, 0, max_count, "Untimed rounds before them");
  number("-m,--agg_iters", settings.calls_per_timing, 1, max_count, "Calls in one timing");
  number("-N,--run_cycles", settings.cycles, 1, max_count, "Times to go through the sizes");
  number("-c,--check", settings.checks, 0, max_count, "Checked calls");
  text("-o,--op", flags.ops, "sum, prod, max, min, avg");
  text("-d,--datatype", flags.types,
       "float, half, bfloat16, double, [u]int8, [u]int32, [u]int64, f8e4m3, f8e5m2, or qint8");
  text("-r,--root", flags.root, "Root of broadcast and reduce, or all");
  number("-a,--average", flags.across, 0, 3, "A call's time: 0 rank 0's, 1 mean, 2 least, 3 most");
  number("-g,--ngpus", flags.gpus, 1, max_count, "Must be 1");
  number("-t,--nthreads", flags.threads, 1, max_count, "Must be 1");
  number("-z,--blocking", flags.blocking, 0, 2,
         "The calls of -m: 0 asynchronous, 1 blocking with barriers between, 2 blocking");
  number("-C,--report_cputime", flags.host_time, 0, 1, "1 does not wait for the GPU in a timing");
  number("-S,--report_timestamps", flags.timestamps, 0, 1, "1 ends each row with the time of day");
  number("-G,--cudagraph", settings.graph_launches, 0, max_count,
         "Launches of a CUDA graph in one timing");
  number("-T,--timeout", flags.timeout, 0, max_count, "Seconds a peer may stay silent; 0 is 600");
  text("-J,--output_file", settings.json, "Write the results to this JSON file");
  for (const char* name : {"-p,--parallel_init", "-M,--memory_report", "-V,--device_cta_count"}) {
    number(name, flags.ignored, 0, max_count, "No effect");
  }
  for (const char* name : {"-y,--stream_null", "-R,--local_register", "-x,--cta_policy",
                           "-D,--device_implementation"}) {
    app.add_option(name, flags.ignored, "Must be 0")->check(CLI::IsMember({0}).description(""));
  }

  text("--format", flags.formats, all_formats() + ", or NAME:BLOCK");
  text("--transport", settings.transport, "auto, shm, mpi, gloo, nccl, local");
  text("--device", flags.device, "cpu or cuda; the default is cuda only for nccl");
  number("--spawn", settings.spawn, 1, max_spawn, "Start this many ranks here, without mpirun");
  text("--input", settings.input, "A .npy file of floats: row r, repeated, is rank r's data");
  number("--tensors", flags.tensors, 1, max_count, "Pass a list of this many tensors");
  text("--chunk", flags.chunk, "Largest message of a pipeline; 0 leaves it to the transport");
  text("--staging", flags.staging, "Most staging memory on the host");
  text("--gpu-staging", flags.gpu_staging, "Most staging memory on the GPU");
  text("--exact-below", flags.exact_below, "Calls below this size travel exact");
  app.add_option("--link-speed", settings.config.link_speed, "Such as 1gbit; measured if not given")
      ->transform(with_unit({{"kbit", 1e3}, {"mbit", 1e6}, {"gbit", 1e9}}));
  app.add_option("--round-trip", flags.round_trip, "Such as 100us or 20ms; measured if not given")
      ->transform(with_unit({{"us", 1}, {"ms", 1e3}, {"s", 1e6}}))
      ->check(CLI::Range(0.0, 1e9).description(""));
  app.add_option("--lossless", settings.config.lossless, "0 or 1; left to qccl if not given");
  app.add_flag("--deferred", settings.config.deferred, "Run asynchronous calls when waited for");
  number("--ranks-per-host", settings.ranks_per_host, 0, max_count,
         "Tell qccl that each so many ranks share a host");
  number("--in-place", flags.in_place, 0, 1, "0 skips the in-place calls");
  app.add_flag("--feedback", settings.feedback, "Also time each call with error feedback");
  app.add_flag("--overlap", settings.overlap, "Measure how much of all_reduce computation hides");
  app.add_flag("--list-transports", settings.list_transports, "Print those in this build");
  app.footer("The collective, -o, -d and --format each take a list with commas, or 'all'.");
}

std::vector<std::size_t> sizes_of(const Flags& flags) {
  // An end that is not given yields to the one that is.
  std::size_t first = std::size_t{32} << 20;
  std::size_t last = first;
  if (!flags.min_bytes.empty()) first = parse_bytes("--minbytes", flags.min_bytes);
  if (!flags.max_bytes.empty()) last = parse_bytes("--maxbytes", flags.max_bytes);
  if (flags.min_bytes.empty()) first = std::min(first, last);
  if (flags.max_bytes.empty()) last = std::max(first, last);
  if (first > last) refuse("--minbytes {} is over --maxbytes {}", flags.min_bytes, flags.max_bytes);

  const std::size_t step = parse_bytes("--stepbytes", flags.step_bytes);
  const auto factor = static_cast<std::size_t>(flags.step_factor);
  std::vector<std::size_t> sizes;
  for (std::size_t size = first; size <= last;) {
    if (sizes.size() == max_sizes) refuse("over {} sizes; use a larger -i, or -f", max_sizes);
    sizes.push_back(size);
    size = std::max(size + 1, factor > 1 ? size * factor : size + step);
  }
  return sizes;
}

std::optional<int> root_of(const Flags& flags) {
  if (CLI::detail::to_lower(flags.root) == "all") return std::nullopt;
  int root = -1;
  if (!CLI::detail::lexical_cast(flags.root, root) || root < 0) {
    refuse("--root: '{}' is neither a rank nor all", flags.root);
  }
  return root;
}

void configure(const Flags& flags, Config& config) {
  if (flags.timeout > 0) config.timeout = std::chrono::seconds(flags.timeout);
  config.chunk_bytes = parse_bytes("--chunk", flags.chunk);
  config.staging_bytes = parse_bytes("--staging", flags.staging);
  config.gpu_staging_bytes = parse_bytes("--gpu-staging", flags.gpu_staging);
  config.exact_below_bytes = parse_bytes("--exact-below", flags.exact_below);
  config.round_trip = std::chrono::microseconds(std::llround(flags.round_trip));
}

void check_combinations(const Flags& flags, const Settings& settings) {
  if (flags.gpus != 1 || flags.threads != 1) {
    refuse("-g and -t must be 1; set the number of ranks with mpirun -n or --spawn");
  }
  const bool graphs = settings.graph_launches != 0;
  if (graphs && settings.transport != "nccl")
    refuse("-G captures CUDA graphs, which needs --transport nccl");
  if (graphs && (settings.blocking != Blocking::none || settings.feedback)) {
    refuse("-G goes with neither -z nor --feedback");
  }
  if (settings.transport == "nccl" && settings.device == "cpu")
    refuse("--transport nccl needs --device cuda");
  if (settings.overlap && settings.device == "cuda")
    refuse("--overlap computes on the host, so it needs --device cpu");
  const bool quantized = std::ranges::any_of(settings.types, &Type::quantized);
  for (const Collective collective : settings.collectives) {
    const bool all_reduce = collective == Collective::all_reduce;
    if (settings.overlap && !all_reduce) {
      refuse("--overlap measures all_reduce, not {}", name_of(collective));
    }
    if (graphs &&
        (collective == Collective::barrier || (quantized && collective == Collective::send))) {
      refuse("-G cannot capture barrier or sendrecv of qint8, which wait for their peers");
    }
    if (!quantized) continue;
    if (collective == Collective::reduce || collective == Collective::reduce_scatter ||
        collective == Collective::all_to_all) {
      refuse("-d qint8 is for all_gather, broadcast, sendrecv and all_reduce, not {}",
             name_of(collective));
    }
    if (all_reduce && settings.tensors > 1) {
      refuse("all_reduce takes one quantized tensor, so -d qint8 does not go with --tensors");
    }
  }
}

}  // namespace

Settings parse_settings(int argc, const char* const* argv) {
  CLI::App app{"Times qccl's collectives beside the plain ones, and checks them.", "qccl-perf"};
  Flags flags;
  Settings settings;
  declare(app, flags, settings);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    settings.help = app.help();
    return settings;
  } catch (const CLI::ParseError& error) {
    refuse("{} (see --help)", error.what());
  }

  settings.collectives = parse_collectives(flags.collectives);
  settings.types = parse_types(flags.types);
  settings.ops = parse_ops(flags.ops);
  settings.formats = parse_formats(flags.formats);
  settings.sizes = sizes_of(flags);
  settings.root = root_of(flags);
  settings.blocking = static_cast<Blocking>(flags.blocking);
  settings.host_time = flags.host_time != 0;
  settings.timestamps = flags.timestamps != 0;
  settings.across = static_cast<Across>(flags.across);
  settings.in_place = flags.in_place != 0;
  settings.tensors = static_cast<std::size_t>(flags.tensors);
  settings.transport = CLI::detail::to_lower(settings.transport);
  if (settings.transport == "nccl") settings.device = "cuda";
  if (!flags.device.empty()) settings.device = CLI::detail::to_lower(flags.device);
  if (settings.transport == "auto" && settings.device == "cuda") settings.transport = "nccl";
  configure(flags, settings.config);
  check_combinations(flags, settings);
  return settings;
}

}  // namespace qccl::perf
