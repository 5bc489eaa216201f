// Runs qccl-perf as users do. A tag names what a case needs of the build.

#include "program.hpp"

#include "qccl/format.hpp"
#include "scratch.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

Words mpirun(int ranks) { return {QCCL_MPIEXEC, "-n", std::to_string(ranks)}; }

Words local(const std::string& flags) { return perf_command("--transport local " + flags); }

void check_every_collective(const std::string& flags, const Words& launcher, const char* baseline) {
  // The bytes would otherwise depend on what the link seems to be.
  const std::string link = " --lossless 0 --link-speed 10gbit --round-trip 20us";
  const Json report = report_of(
      perf_command(flags + link + " all -b 0 -e 192K -i 192K -r 1 --format exact,INT8", launcher));
  CHECK(report["ranks"] == 3);
  CHECK(report["baseline"] == baseline);
  REQUIRE(report["results"].size() == 7 * 2 * 2 + 1);
  for (const Json& result : report["results"]) {
    INFO(result.dump());
    if (result["bytes"] == 0) continue;
    const bool lossy = result["format"] == "INT8";
    CHECK(result["bytes"] == 192 << 10);
    CHECK(result["compressed"] == lossy);
    CHECK(result["bits_per_value"] >= (lossy ? 8 : 32));
    // To spare the root's link, reduce may forward sums.
    if (result["collective"] != "reduce") CHECK(result["bits_per_value"] < (lossy ? 8.5 : 32.3));
    CHECK(result["rel_error"] >= (lossy ? 0.003 : 0));
    CHECK(result["rel_error"] < (lossy ? 0.012 : 1e-7));
  }
}

TEST_CASE("every collective runs on threads", "[local]") {
  check_every_collective("--transport local --spawn 3", {}, "qccl exact");
}

TEST_CASE("every collective runs on MPI, the default under mpirun", "[mpi]") {
  check_every_collective("", mpirun(3), "MPI");
}

TEST_CASE("every collective runs on Gloo, the default with --spawn", "[gloo]") {
  check_every_collective("--spawn 3", {}, "Gloo");
}

TEST_CASE("Gloo runs under mpirun", "[mpi-and-gloo]") {
  check_every_collective("--transport gloo", mpirun(3), "Gloo");
}

TEST_CASE("asynchronous calls of every collective run on MPI", "[mpi]") {
  check_every_collective("--transport mpi -m 3", mpirun(3), "MPI");
}

TEST_CASE("asynchronous calls of every collective run on Gloo", "[gloo]") {
  check_every_collective("--transport gloo --spawn 3 -m 3", {}, "Gloo");
}

TEST_CASE("a command line of nccl-tests runs", "[local]") {
  const Json results = report_of(local(
      "reduce -e 4K -g 1 -t 1 -p 1 -N 2 -m 2 -z 1 -C 1 -S 1 -M 1 -R 0 -r all -d f8e4m3,f8e5m2"))
      ["results"];
  REQUIRE(results.size() == 2 * 2 * 2);
  CHECK(results[1]["root"] == 0);
  CHECK(results[2]["root"] == 1);
  CHECK(results[0]["rel_error"] > 0.01);
  CHECK(results[4]["rel_error"] > results[0]["rel_error"]);
}

TEST_CASE("error feedback is timed beside the call without it", "[local]") {
  CHECK(report_of(local("-e 64K --format int4 --feedback -m 2"))["results"][0].at("feedback_us") >
        0);
  require_refusal(local("-e 64K --format int4 --feedback -o max"), "feedback");
}

TEST_CASE("a row that travelled exact is marked", "[local]") {
  const Outcome outcome = run(local("-b 1K -e 1M -f 1024 -n 1 --format exact,int8"));
  CHECK(std::ranges::count(outcome.out, '*') == 2);
  CHECK(outcome.out.find("int8*") < outcome.out.find("1048576"));
  CHECK_THAT(outcome.out, ContainsSubstring("# * travelled exact"));
}

TEST_CASE("every type and op passes its check", "[local]") {
  CHECK(report_of(local("--spawn 3 -e 40K -d all -o sum,prod,min,max"))["results"].size() == 40);
  CHECK(
      report_of(local("-e 64K -d half,bfloat16,float -o sum,avg --format all"))["results"].size() ==
      6 * (1 + qccl::formats().size()));
}

TEST_CASE("quantized tensors travel as their codes", "[local]") {
  const std::string calls = GENERATE(" -m 1", " -m 2");
  const Json report =
      report_of(local("all_gather,broadcast,sendrecv,all_reduce -d qint8 -e 256K" + calls));
  REQUIRE(report["results"].size() == 4);
  for (const Json& result : report["results"]) {
    CHECK(result["rel_error"] < 1e-7);
    if (result["collective"] != "all_reduce") CHECK(result["bits_per_value"] < 8.1);
  }
}

TEST_CASE("a list is timed beside one tensor", "[local]") {
  for (const std::string flags : {"all --format int8", "all_gather,broadcast,sendrecv -d qint8"}) {
    const Json report = report_of(local(flags + " -b 16 -e 128K -f 8192 --tensors 37"));
    for (const Json& result : report["results"]) {
      CHECK(result["tensors"] == 37);
      CHECK(result.at("single_tensor_us") > 0);
    }
  }
}

TEST_CASE("overlap is the time saved over the blocking call", "[mpi]") {
  const Json result =
      report_of(perf_command("-e 256K --overlap --format int8", mpirun(2)))["results"][0];
  const double extra =
      result.at("overlapped_us").get<double>() - result.at("compute_us").get<double>();
  CHECK(result.at("hidden") == 1 - extra / result.at("time_us").get<double>());
}

TEST_CASE("the ranks take their data from --input", "[local]") {
  // The values and their sums are exact in fp16.
  Words command = local("--spawn 4 -e 64K --format fp16,bf16 --input");
  command.push_back(fixture("vector.npy"));
  const Json results = report_of(command)["results"];
  CHECK(results[0]["rel_error"] == 0);
  // Each of the 4 ranks holds 0.5, 100.5, 200.5. bf16 makes the last 200, and its sum 800.
  CHECK(std::abs(results[1]["rel_error"].get<double>() - 2 / std::hypot(2, 402, 802)) < 1e-6);
}

TEST_CASE("a row has nccl-tests' columns and then ours", "[local]") {
  const Outcome outcome = run(local("all_gather -e 64K -n 1 --format int4:64"));
  std::istringstream row(outcome.out.substr(outcome.out.find("\n ")));
  Words cells(20);
  for (std::string& cell : cells) row >> cell;
  CHECK(Words(cells.begin(), cells.begin() + 5) == Words{"65536", "8192", "float", "none", "-1"});
  CHECK(cells[8] == "0");
  CHECK(cells[12] == "0");
  CHECK(cells[13] == "int4:64");
  CHECK_THAT(outcome.out, ContainsSubstring("# Out of bounds values : 0 OK"));
}

TEST_CASE("what cannot run is refused in one line, and an old report is kept", "[local]") {
  const Scratch scratch;
  const std::string report = scratch.write("report.json", "old");
  const auto refused = [&](const std::string& flags, const std::string& file, const char* cause) {
    Words command = local(flags);
    if (!file.empty()) command.push_back(file);
    command.insert(command.begin() + 1, {"-J", report});
    require_refusal(command, cause);
  };
  refused("--transport pigeon", "", "unknown transport 'pigeon'");
  refused("--device abacus", "", "unknown device 'abacus'");
  refused("broadcast -r 2", "", "--root 2");
  refused("-J", scratch.path("no/such.json"), "cannot write");
  refused("--input", fixture("nan.npy"), "value 1 of row 1 is nan");
  refused("-d int32 --input", fixture("vector.npy"), "not int32");
  CHECK(contents_of(report) == "old");
}

TEST_CASE("the report does not overwrite the input, under any name", "[local]") {
  const Scratch scratch;
  const std::string values = contents_of(fixture("vector.npy"));
  const std::string input = scratch.write("g.npy", values);
  std::filesystem::create_symlink(input, scratch.path("symbolic"));
  std::filesystem::create_hard_link(input, scratch.path("hard"));
  for (const char* name : {"g.npy", "./g.npy", "symbolic", "hard"}) {
    Words command = local("-e 1K");
    command.insert(command.end(), {"--input", input, "-J", scratch.path(name)});
    require_refusal(command, "would overwrite --input");
    CHECK(contents_of(input) == values);
  }
}

TEST_CASE("under mpirun one rank reports an error", "[mpi]") {
  require_refusal(perf_command("--colour", mpirun(2)), "--colour");
  require_refusal(perf_command("--input missing.npy", mpirun(2)), "missing.npy: No such file");
}

TEST_CASE("with --spawn one rank reports an error", "[gloo]") {
  require_refusal(perf_command("--spawn 3 --input missing.npy"), "missing.npy: No such file");
}

}  // namespace
}  // namespace qccl::test
