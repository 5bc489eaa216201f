#include "sweep.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "measure.hpp"
#include "npy.hpp"
#include "refuse.hpp"
#include "report.hpp"

namespace qccl::perf {
namespace {

// Each combination of collective, type, op and root, without a size yet.
std::vector<Case> series_of(const Settings& settings, int ranks) {
  if (settings.root >= ranks)
    refuse("--root {} is not a rank from 0 to {}", *settings.root, ranks - 1);
  std::vector<Case> series;
  for (const Collective collective : settings.collectives) {
    if (collective == Collective::barrier) {
      series.push_back({collective, {"none", DType::float32}, Op::sum, 0, ranks});
      continue;
    }
    if (collective == Collective::send && ranks == 1) refuse("sendrecv needs at least 2 ranks");
    for (const Type& type : settings.types) {
      for (const Op op : reduces(collective) ? settings.ops : std::vector{Op::sum}) {
        Case what{collective, type, op, settings.root.value_or(0), ranks};
        series.push_back(what);
        while (what.rooted() && !settings.root && ++what.root < ranks) series.push_back(what);
      }
    }
  }
  return series;
}

void run_series(const Rig& rig, Case what, const Dataset& data, std::vector<Result>& results) {
  const bool dequantizes = what.type.quantized && reduces(what.collective);
  Reference reference(dequantizes ? data.dequantized() : data.rows, what.output_dtype(), what.op);
  const bool barrier = what.collective == Collective::barrier;
  for (const std::size_t size : barrier ? std::vector<std::size_t>{0} : rig.settings.sizes) {
    what.count = size / bytes_of(what.type.dtype) / what.parts();
    for (const Result& result : measure(rig, what, data, reference)) {
      if (rig.world.rank() == 0) {
        const bool first = results.empty() || results.back().what.collective != what.collective;
        if (first) print_columns(rig.settings, what.collective);
        print_row(rig.settings, result);
      }
      results.push_back(result);
    }
  }
}

}  // namespace

int sweep(World& world, Connect connect, const Settings& settings, MakeMemory make_memory) {
  const bool reporter = world.rank() == 0;
  const std::vector<Case> series = series_of(settings, world.size());
  const std::unique_ptr<Memory> memory = make_memory(world);
  std::size_t input_rows = 0;
  world.together([&] {
    if (!settings.input.empty()) input_rows = NpyFile(settings.input).rows();
    if (reporter && !settings.json.empty()) check_report_file(settings);
  });

  Config config = settings.config;
  const std::string host = std::to_string(world.rank() / std::max(1, settings.ranks_per_host));
  if (settings.ranks_per_host != 0) config.host = host;
  Contenders contenders = connect(world, settings);
  if (settings.transport == "shm") {
    contenders.transport = shm_transport(std::move(contenders.transport), config);
  }
  // A host library's own collectives cannot read GPU memory.
  if (contenders.device != memory->device())
    contenders = {memory->serve(std::move(contenders.transport))};
  Footprint footprint;
  std::optional<Communicator> comm;
  footprint.during(world, [&] { comm.emplace(std::move(contenders.transport), config); });
  const Rig rig{settings, world, *memory, *comm, contenders, footprint};
  const Run run{settings, world.size(), contenders.baseline_name, input_rows};

  if (reporter) print_heading(run);
  std::vector<Result> results;
  for (const Case& what : series) {
    Dataset data;
    world.together([&] { data = make_dataset(settings, what.type, what.op, world.size()); });
    for (int cycle = 0; cycle < settings.cycles; ++cycle) run_series(rig, what, data, results);
  }
  world.together([&] {
    if (!reporter) return;
    print_footer(results);
    if (!settings.json.empty()) write_json(run, results);
  });
  return std::ranges::any_of(results, &Result::wrong) ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace qccl::perf
