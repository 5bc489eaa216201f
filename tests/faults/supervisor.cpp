// Starts the processes of a trial, and judges what became of them.

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <list>
#include <optional>
#include <sstream>
#include <string_view>

#include "faults/trial.hpp"
#include "support/text.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): a supervisor has one thread.
namespace qccl::faults {
namespace {

using detail::concat;

/// Only a hang takes this long.
constexpr auto patience = 30s;

/// Gloo's own thread ends the process if a peer goes while a connection is being made.
constexpr std::string_view gloos_crash = "terminate called after throwing an instance of 'gloo::";

void shell(const std::string& command) {
  if (std::system(command.c_str()) != 0) throw std::runtime_error("failed: " + command);
}

/// Moves this process to a new network namespace, and returns another that is wired to it. Returns
/// nothing if it has no right to.
std::optional<int> wire_namespaces() {
  if (unshare(CLONE_NEWNET) != 0) return std::nullopt;
  const int other = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
  if (unshare(CLONE_NEWNET) != 0) throw std::runtime_error("no second network namespace");
  const int own = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
  shell(concat("ip link add ", wire, " type veth peer name ", wire, " netns /proc/", getpid(),
               "/fd/", other));
  for (const int space : {other, own}) {
    if (setns(space, CLONE_NEWNET) != 0) throw std::runtime_error("setns failed");
    shell(concat("ip link set lo up && ip address add 192.0.2.", space == own ? 1 : 2, "/24 dev ",
                 wire, " && ip link set ", wire, " up"));
  }
  return other;
}

class Process {
 public:
  /// Runs `command` with its output in `log`. In a namespace of its own it is another host.
  Process(std::vector<std::string> command, const std::string& log, std::optional<int> space)
      : id_(fork()) {
    if (id_ < 0) throw std::runtime_error("fork failed");
    if (id_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const int file = open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
    dup2(file, STDOUT_FILENO);
    dup2(file, STDERR_FILENO);
    if (space && setns(*space, CLONE_NEWNET) != 0) std::_Exit(126);
    if (space) setenv("QCCL_HOST_ID", "apart", 1);
    std::vector<char*> words(command.size() + 1);
    std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
    execvp(words[0], words.data());
    std::_Exit(127);
  }
  Process(const Process&) = delete;

  ~Process() {
    if (ended()) return;
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

  bool ended() { return ended_ = ended_ || waitpid(id_, &status_, WNOHANG) == id_; }
  int status() const { return status_; }

 private:
  pid_t id_;
  int status_ = 0;
  bool ended_ = false;
};

/// What is wrong with a survivor's report, or nothing. Raises `delay` to the rank's own.
std::string judge(const Board& board, const Report& report, Clock::duration& delay) {
  const Trial& trial = board.trial;
  const std::string_view error = report.error.data();
  if (!report.finished) return report.answered ? "a destructor hung" : "a call hung";
  if (error.empty()) return trial.harmless() || trial.moment == Moment::tear_down ? "" : "no error";
  const Clock::time_point struck = board.struck;
  if (trial.harmless() || struck == Clock::time_point{}) return "an error with no fault";

  const auto deadline = trial.silent() ? trial.timeout() : 0ms;
  delay = std::max(delay, report.failed - std::max(struck, report.called) - deadline);
  const auto says = [&](std::string_view text) { return error.find(text) != error.npos; };
  const bool explains = says("(call ") && (says("waiting for") || says("closed after a failure"));
  return explains || says("gloo_context") ? "" : "the error does not say what was waited for";
}

std::string run(Board& board, const std::string& directory, const Launcher& launcher,
                std::optional<int> victims_space, Clock::duration& delay) {
  const Trial& trial = board.trial;
  std::list<Process> processes;
  for (std::vector<std::string>& command : launcher.commands(trial)) {
    command.push_back(directory);
    const bool is_victim = std::ssize(processes) == trial.victim;
    processes.emplace_back(command, directory + "/log", is_victim ? victims_space : std::nullopt);
  }
  const auto all_ended = [&] { return std::ranges::all_of(processes, &Process::ended); };
  await([&] { return board.survivors_have(&Report::finished) || all_ended(); }, patience);
  // An MPI job ends as a whole when a rank dies, and how soon is up to its launcher.
  const bool job_ended = launcher.is_mpi && trial.ends_process();

  std::string problems;
  for (int rank = 0; rank < trial.ranks; ++rank) {
    const Report& report = board.reports[rank];
    std::string problem = report.complaint.data();
    if (problem.empty() && rank != trial.victim && !job_ended)
      problem = judge(board, report, delay);
    if (!problem.empty()) problems += concat("  rank ", rank, ": ", problem, "\n");
  }
  if (!problems.empty()) return problems;

  // A victim that wakes to find the others gone must end cleanly too.
  board.over = true;
  const Report& victim = board.reports[trial.victim];
  const auto wake_and_look = [&] {
    if (trial.fault == Fault::stop && victim.process != 0 && !victim.finished && !all_ended()) {
      kill(victim.process, SIGCONT);
    }
    return all_ended();
  };
  if (!await(wake_and_look, patience)) return "  a process did not end\n";
  if (board.struck.load() == Clock::time_point{} && trial.fault != Fault::slow) {
    return "  the fault never happened\n";
  }
  for (int index = 0; const Process& process : processes) {
    const bool killed = job_ended || (index == trial.victim && trial.fault == Fault::kill);
    if (process.status() != 0 && !killed) {
      problems += concat("  process ", index, " ended with wait status ", process.status(), "\n");
    }
    ++index;
  }
  return problems + victim.complaint.data();
}

}  // namespace

Verdict supervise(const Trial& trial, const Launcher& launcher, Clock::duration within) {
  std::optional<int> victims_space;
  if (trial.fault == Fault::cut && !(victims_space = wire_namespaces())) {
    return {Verdict::Kind::skipped};
  }
  std::string directory = std::filesystem::temp_directory_path() / "qccl-faults-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) throw std::runtime_error("cannot make " + directory);
  Board& board = *new (&Board::in(directory)) Board{trial};

  Verdict verdict;
  std::string problems = run(board, directory, launcher, victims_space, verdict.delay);
  if (verdict.delay > within) problems += concat("  an error took ", verdict.delay / 1ms, " ms\n");
  std::ostringstream log;
  log << std::ifstream(directory + "/log").rdbuf();
  if (problems.empty()) {
    verdict.kind = Verdict::Kind::passed;
  } else if (trial.moment == Moment::set_up && log.str().find(gloos_crash) != std::string::npos) {
    verdict.kind = Verdict::Kind::gloo_crashed;
  } else {
    std::ostringstream details;
    for (int rank = 0; rank < trial.ranks; ++rank) {
      details << "  error of rank " << rank << ": " << board.reports[rank].error.data() << "\n";
    }
    details << log.str();
    std::printf("FAILED %s, seed %llu, victim %d of %d ranks\n%s%s\n", trial.scenario().c_str(),
                static_cast<unsigned long long>(trial.seed), trial.victim, trial.ranks,
                problems.c_str(), details.str().c_str());
  }
  std::filesystem::remove_all(directory);
  return verdict;
}

}  // namespace qccl::faults
// NOLINTEND(concurrency-mt-unsafe)
