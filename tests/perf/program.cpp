#include "program.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iterator>

#include "scratch.hpp"
#include "support/catch.hpp"

namespace qccl::test {

Outcome run(const Words& command) {
  const Scratch scratch;
  const std::string out = scratch.write("out", "");
  const std::string err = scratch.write("err", "");
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, out.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, err.c_str(), O_WRONLY, 0);

  Words words = command;
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  pid_t child = 0;
  const int error = posix_spawnp(&child, argv[0], &files, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  REQUIRE(error == 0);

  int status = 0;
  waitpid(child, &status, 0);
  REQUIRE(WIFEXITED(status));
  return {WEXITSTATUS(status), contents_of(out), contents_of(err)};
}

Words perf_command(const std::string& flags, const Words& launcher) {
  Words command = launcher;
  command.emplace_back(QCCL_PERF_PROGRAM);
  std::istringstream words(flags);
  command.insert(command.end(), std::istream_iterator<std::string>(words), {});
  return command;
}

Json report_of(Words command) {
  const Scratch scratch;
  command.insert(command.end(), {"-n", "1", "-w", "0", "-J", scratch.path("report.json")});
  const Outcome outcome = run(command);
  INFO(outcome.out << outcome.err);
  REQUIRE(outcome.status == 0);
  Json report = Json::parse(contents_of(scratch.path("report.json")));
  for (const Json& result : report.at("results")) {
    CHECK(result.at("wrong") == 0);
    CHECK(result.at("time_us") > 0);
    CHECK(result.at("baseline_us") > 0);
  }
  return report;
}

void require_refusal(const Words& command, const std::string& cause) {
  const Outcome outcome = run(command);
  INFO(outcome.err);
  CHECK(outcome.status == 1);
  // mpirun adds lines of its own.
  Words complaints;
  std::istringstream lines(outcome.err);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("qccl-perf: ")) complaints.push_back(line);
  }
  REQUIRE(complaints.size() == 1);
  CHECK_THAT(complaints[0], ContainsSubstring(cause));
}

}  // namespace qccl::test
