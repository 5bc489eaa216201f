#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "names.hpp"
#include "refuse.hpp"
#include "report.hpp"

namespace qccl::perf {
namespace {

using Json = nlohmann::ordered_json;

[[noreturn]] void cannot_write(const std::string& path) {
  refuse("cannot write {}: {}", path, std::generic_category().message(errno));
}

Json json_of(const Result& result, const Settings& settings) {
  const Case& what = result.what;
  const Timed& call = result.out_of_place;
  const std::optional<double> bits = result.bits_per_value();
  Json json;
  json["collective"] = name_of(what.collective);
  json["format"] = result.format;
  json["bytes"] = what.bytes();
  json["count"] = what.count;
  json["type"] = what.type.name;
  json["op"] = reduces(what.collective) ? Json(name_of(what.op)) : Json();
  json["root"] = what.rooted() ? Json(what.root) : Json();
  json["tensors"] = settings.tensors;
  json["time_us"] = call.time;
  json["in_place_us"] = result.in_place ? Json(result.in_place->time) : Json();
  json["baseline_us"] = result.baseline_time;
  json["speedup"] = result.speedup();
  json["algbw"] = result.algorithm_bandwidth(call);
  json["busbw"] = result.bus_bandwidth(call);
  json["compressed"] = result.compressed;
  json["wire_bytes"] = result.wire_bytes;
  json["bits_per_value"] = bits ? Json(*bits) : Json();
  json["rel_error"] = call.verdict ? Json(call.verdict->relative_error) : Json();
  json["wrong"] = call.verdict ? Json(result.wrong()) : Json();
  json["memory_bytes"] = result.memory_bytes;
  if (result.single_tensor) json["single_tensor_us"] = result.single_tensor->time;
  if (result.with_feedback) json["feedback_us"] = result.with_feedback->time;
  if (result.bare_time) json["bare_exchange_us"] = *result.bare_time;
  if (result.overlap) {
    json["compute_us"] = result.overlap->compute_time;
    json["overlapped_us"] = result.overlap->together.time;
    json["hidden"] = result.hidden();
  }
  return json;
}

}  // namespace

void check_report_file(const Settings& settings) {
  const std::string& path = settings.json;
  std::error_code ignored;
  if (std::filesystem::equivalent(path, settings.input, ignored)) {
    refuse("-J {} would overwrite --input {}, which is the same file", path, settings.input);
  }
  const bool existed = std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
  if (!std::ofstream(path, std::ios::app)) cannot_write(path);
  if (!existed) std::filesystem::remove(path, ignored);
}

void write_json(const Run& run, std::span<const Result> results) {
  const Settings& settings = run.settings;
  Json json;
  json["ranks"] = run.ranks;
  json["transport"] = settings.transport;
  json["device"] = settings.device;
  json["baseline"] = run.baseline;
  json["iterations"] = settings.iterations;
  json["input"] = settings.input.empty() ? Json() : Json(settings.input);
  for (const Result& result : results) json["results"].push_back(json_of(result, settings));

  std::ofstream file(settings.json);
  file << json.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
  file.close();
  if (!file) cannot_write(settings.json);
}

}  // namespace qccl::perf
