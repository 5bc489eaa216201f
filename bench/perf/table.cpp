#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>

#include "names.hpp"
#include "report.hpp"

namespace qccl::perf {
namespace {

// The columns of nccl-tests, and then ours.
constexpr auto case_columns = "{:>12} {:>12} {:>9} {:>6} {:>5}";
constexpr auto call_columns = " {:>10} {:>7} {:>7} {:>6}";
constexpr auto our_columns = " {:>9} {:>10} {:>7} {:>11} {:>7} {:>9} {:>7}";
constexpr auto extra_columns = " {:>10} {:>7}";

std::string fixed(double value, int decimals) { return fmt::format("{:.{}f}", value, decimals); }

std::string microseconds(double time) { return fixed(time, time < 100 ? 2 : 1); }

void print_time_of_day() {
  const std::time_t now = std::time(nullptr);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%F %T", std::localtime(&now));
  fmt::print(" {}", text.data());
}

void print_call(const Result& result, const std::optional<Timed>& call) {
  if (!call) return fmt::print(call_columns, "N/A", "N/A", "N/A", "N/A");
  fmt::print(call_columns, microseconds(call->time), fixed(result.algorithm_bandwidth(*call), 2),
             fixed(result.bus_bandwidth(*call), 2),
             call->verdict ? std::to_string(call->verdict->wrong) : "N/A");
}

}  // namespace

void print_heading(const Run& run) {
  const Settings& settings = run.settings;
  fmt::print(
      "# qccl-perf: ranks {}, transport {}, device {}, baseline {}, warm-ups {}, rounds {}\n",
      run.ranks, settings.transport, settings.device, run.baseline, settings.warmups,
      settings.iterations);
  if (settings.tensors > 1) fmt::print("# Lists of {} tensors\n", settings.tensors);
  if (run.input_rows != 0 && run.input_rows != static_cast<std::size_t>(run.ranks)) {
    fmt::print("# The input has {0} row(s): rank r takes row r mod {0}\n", run.input_rows);
  }
  std::fflush(stdout);
}

void print_columns(const Settings& settings, Collective collective) {
  fmt::print("#\n# {:<48}{:^34}{:^34}\n", name_of(collective), "out-of-place", "in-place");
  for (const bool units : {false, true}) {
    const auto label = [&](const char* name, const char* unit = "") { return units ? unit : name; };
    fmt::print("# ");
    fmt::print(case_columns, label("size", "(B)"), label("count", "(elements)"), label("type"),
               label("redop"), label("root"));
    for (int call = 0; call < 2; ++call) {
      fmt::print(call_columns, label("time", "(us)"), label("algbw", "(GB/s)"),
                 label("busbw", "(GB/s)"), label("#wrong"));
    }
    fmt::print(our_columns, label("format"), label("baseline", "(us)"), label("speedup"),
               label("wire", "(B)"), label("bits", "(value)"), label("rel_error"),
               label("memory", "(MiB)"));
    if (settings.tensors > 1) fmt::print(extra_columns, label("single", "(us)"), label("ratio"));
    if (settings.feedback) fmt::print(extra_columns, label("feedback", "(us)"), label("ratio"));
    if (settings.overlap)
      fmt::print(extra_columns, label("compute", "(us)"), label("hidden", "(%)"));
    if (settings.transport == "nccl")
      fmt::print(extra_columns, label("bare", "(us)"), label("share", "(%)"));
    fmt::print("\n");
  }
}

void print_row(const Settings& settings, const Result& result) {
  const Case& what = result.what;
  fmt::print("  ");
  fmt::print(case_columns, what.bytes(), what.count, what.type.name,
             reduces(what.collective) ? name_of(what.op) : "none", what.rooted() ? what.root : -1);
  print_call(result, result.out_of_place);
  print_call(result, result.in_place);

  const std::optional<double> bits = result.bits_per_value();
  const std::optional<Verdict>& verdict = result.out_of_place.verdict;
  fmt::print(our_columns, result.format + (result.fell_back ? "*" : ""),
             microseconds(result.baseline_time), fixed(result.speedup(), 2), result.wire_bytes,
             bits ? fixed(*bits, 2) : "N/A",
             verdict ? fmt::format("{:.2e}", verdict->relative_error) : "N/A",
             fixed(static_cast<double>(result.memory_bytes) / (1 << 20), 1));
  if (const auto& single = result.single_tensor) {
    fmt::print(extra_columns, microseconds(single->time),
               fixed(result.out_of_place.time / single->time, 2));
  }
  if (const auto& feedback = result.with_feedback) {
    fmt::print(extra_columns, microseconds(feedback->time),
               fixed(feedback->time / result.out_of_place.time, 2));
  }
  if (const auto& overlap = result.overlap) {
    fmt::print(extra_columns, microseconds(overlap->compute_time), fixed(100 * result.hidden(), 1));
  }
  if (const auto& bare = result.bare_time) {
    fmt::print(extra_columns, microseconds(*bare),
               fixed(100 * *bare / result.out_of_place.time, 1));
  }
  if (settings.timestamps) print_time_of_day();
  fmt::print("\n");
  std::fflush(stdout);
}

void print_footer(std::span<const Result> results) {
  std::uint64_t wrong = 0;
  double bandwidth = 0;
  int calls = 0;
  for (const Result& result : results) {
    wrong += result.wrong();
    for (const std::optional<Timed>& call : {std::optional(result.out_of_place), result.in_place}) {
      if (!call) continue;
      bandwidth += result.bus_bandwidth(*call);
      ++calls;
    }
  }
  if (std::ranges::any_of(results, &Result::fell_back)) {
    fmt::print("# * travelled exact, not in its format\n");
  }
  if (results[0].out_of_place.verdict) {
    fmt::print("# Out of bounds values : {} {}\n", wrong, wrong == 0 ? "OK" : "FAILED");
  }
  fmt::print("# Avg bus bandwidth    : {:g}\n", bandwidth / calls);
}

}  // namespace qccl::perf
