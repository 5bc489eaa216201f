#include "measure.hpp"

#include <algorithm>

#include "timing.hpp"

namespace qccl::perf {
namespace {

// One for each of the calls that are under way at once.
using Workloads = std::vector<std::shared_ptr<const Workload>>;

// Runs `meanwhile` between the start of the calls and the wait for them.
void call_async(Communicator& comm, const Workloads& workloads, const Variant& variant,
                const std::function<void()>& meanwhile) {
  std::vector<Request> started;
  for (const auto& workload : workloads) workload->start(comm, variant, started);
  meanwhile();
  for (Request& request : started) request.wait();
}

void call(Communicator& comm, const Workloads& workloads, const Variant& variant) {
  if (workloads.size() == 1) return workloads[0]->call(comm, variant);
  call_async(comm, workloads, variant, [] {});
}

// One way of calling qccl.
struct Trial {
  void prepare() const {
    for (const auto& workload : *workloads) workload->prepare(variant);
  }

  const Workloads* workloads;
  Variant variant;
  std::function<void()> run;
  Timed* timed;
};

// What the counters say of one call on this rank.
struct Traffic {
  std::uint64_t wire_bytes = 0;
  bool compressed = false;
};

class Measurement {
 public:
  Measurement(const Rig& rig, const Case& what, const Dataset& data, Reference& reference)
      : rig_(rig), case_(what), reference_(reference) {
    const auto make = [&](const Case& of, std::size_t tensors) {
      const int rank = rig.world.rank();
      Workloads workloads(rig.settings.calls_at_once());
      for (auto& workload : workloads) {
        workload = of.type.quantized
                       ? make_quantized_workload(of, rank, tensors, data, rig.memory)
                       : std::make_unique<Workload>(of, rank, tensors, data, rig.memory);
      }
      return workloads;
    };
    rig.world.together([&] {
      single_ = make(what, 1);
      main_ = rig.settings.tensors > 1 ? make(what, rig.settings.tensors) : single_;
      // Without qccl, quantized tensors move as bytes and add as floats.
      Case plain = what;
      plain.type = {.dtype = what.output_dtype()};
      const bool shares =
          !what.type.quantized || (rig.contenders.baseline && !reduces(what.collective));
      plain_ = shares ? single_ : make(plain, 1);
    });
  }

  std::vector<Result> run() {
    const Settings& settings = rig_.settings;
    const bool barrier = case_.collective == Collective::barrier;
    std::vector<Result> results(barrier ? 1 : settings.formats.size(), Result{.what = case_});
    double baseline_time = 0;
    std::vector<Contender> contenders{{baseline(), &baseline_time}};

    for (std::size_t i = 0; i < results.size(); ++i) {
      const auto [name, format] = barrier ? NamedFormat{"exact", exact} : settings.formats[i];
      Result& result = results[i];
      result.format = name;
      const auto enter = [&](const Trial& trial) {
        examine(trial, result);
        contenders.push_back({trial.run, &trial.timed->time, [trial] { trial.prepare(); }});
      };
      const std::vector<Trial> trials = blocking_trials(format, result);
      std::ranges::for_each(trials, enter);
      result.fell_back = format.encoding != Encoding::exact && !result.compressed;
      if (settings.overlap) enter(overlapped(trials[0], result, contenders));
      if (rig_.contenders.bare_exchange && result.compressed &&
          case_.collective == Collective::all_reduce) {
        contenders.push_back({bare_exchange(result), &result.bare_time.emplace()});
      }
    }

    time_in_turn(rig_.world, rig_.memory, settings, contenders);
    for (Result& result : results) result.baseline_time = baseline_time;
    return results;
  }

 private:
  std::function<void()> baseline() const {
    if (!rig_.contenders.baseline) return [this] { call(rig_.comm, plain_, {}); };
    std::vector<PlainCall> calls;
    for (const auto& workload : plain_) calls.push_back(workload->plain());
    return [this, calls] { rig_.contenders.baseline(calls); };
  }

  // As many bytes as the result's call sent.
  std::function<void()> bare_exchange(const Result& result) const {
    const std::size_t bytes = result.wire_bytes / 2 / static_cast<std::size_t>(case_.ranks - 1);
    return [this, call = plain_[0]->plain(), bytes] { rig_.contenders.bare_exchange(call, bytes); };
  }

  // The first is out of place.
  std::vector<Trial> blocking_trials(Format format, Result& result) const {
    std::vector<Trial> trials;
    const auto add = [&](const Workloads* workloads, Variant variant, Timed& timed) {
      trials.push_back(
          {workloads, variant, [=, this] { call(rig_.comm, *workloads, variant); }, &timed});
    };
    add(&main_, {format}, result.out_of_place);
    if (rig_.settings.in_place && case_.has_in_place_form()) {
      add(&main_, {format, true}, result.in_place.emplace());
    }
    if (main_ != single_) add(&single_, {format}, result.single_tensor.emplace());
    if (rig_.settings.feedback) {
      add(&main_, {.format = format, .feedback = true}, result.with_feedback.emplace());
    }
    return trials;
  }

  // Sizes a computation to match the blocking call, and adds it to `contenders`.
  Trial overlapped(const Trial& blocking, Result& result,
                   std::vector<Contender>& contenders) const {
    Settings brief = rig_.settings;
    brief.warmups = 0;
    brief.iterations = 3;
    double call_time = 0;
    const Contender call{blocking.run, &call_time};
    time_in_turn(rig_.world, rig_.memory, brief, {&call, 1});

    Overlap& overlap = result.overlap.emplace();
    const std::function<void()> compute = computation_lasting(call_time);
    contenders.push_back({compute, &overlap.compute_time});
    const auto run = [this, compute, variant = blocking.variant] {
      call_async(rig_.comm, main_, variant, compute);
    };
    return {&main_, blocking.variant, run, &overlap.together};
  }

  Traffic counted_run(const Trial& trial) const {
    rig_.comm.reset_stats();
    const auto run = rig_.settings.graph_launches > 0 ? rig_.memory.capture(trial.run) : trial.run;
    run();
    rig_.memory.synchronize();
    rig_.comm.synchronize();
    Traffic traffic;
    for (const Counter& counter : rig_.comm.stats()) {
      traffic.wire_bytes += counter.wire_bytes / trial.workloads->size();
      traffic.compressed |=
          counter.format.encoding != Encoding::exact && counter.exact.total() < counter.calls;
    }
    return traffic;
  }

  // The checked calls. They come before the baseline's, so that qccl's memory shows.
  void examine(const Trial& trial, Result& result) const {
    const int checks = rig_.settings.checks;
    if (rig_.settings.graph_launches > 0) trial.run();  // A first call cannot be captured.
    Traffic traffic;
    for (int i = 0; i < std::max(1, checks); ++i) {
      for (const auto& workload : *trial.workloads) workload->poison();
      trial.prepare();
      const std::size_t held =
          rig_.footprint.during(rig_.world, [&] { traffic = counted_run(trial); });
      result.memory_bytes = std::max(result.memory_bytes, held);
      if (checks > 0) check(trial, traffic.compressed);
    }
    if (trial.timed != &result.out_of_place) return;
    result.compressed = traffic.compressed;
    for (const std::uint64_t bytes : rig_.world.gather(traffic.wire_bytes)) {
      result.wire_bytes = std::max(result.wire_bytes, bytes);
      result.wire_bytes_of_all += bytes;
    }
  }

  void check(const Trial& trial, bool compressed) const {
    const int quantizations = case_.collective == Collective::all_reduce ? 2 : 1;
    const Loss loss{trial.variant.format, compressed ? quantizations : 0};
    Inspection all;
    for (const auto& workload : *trial.workloads) {
      const Inspection one = workload->inspect(reference_, loss);
      all.tally += one.tally;
      all.hash = all.hash * 31 + one.hash;
    }
    const Verdict verdict = judge(rig_.world.gather(all));
    std::optional<Verdict>& worst = trial.timed->verdict;
    if (!worst || verdict.wrong > worst->wrong) worst = verdict;
  }

  const Rig& rig_;
  Case case_;
  Reference& reference_;
  // These may be one and the same.
  Workloads main_;
  Workloads single_;
  Workloads plain_;
};

}  // namespace

std::vector<Result> measure(const Rig& rig, const Case& what, const Dataset& data,
                            Reference& reference) {
  return Measurement(rig, what, data, reference).run();
}

Verdict judge(std::span<const Inspection> by_rank) {
  Tally total;
  for (const Inspection& inspection : by_rank) {
    total += inspection.tally;
    if (inspection.hash != by_rank[0].hash) ++total.wrong;
  }
  return {total.wrong, total.relative_error()};
}

}  // namespace qccl::perf
