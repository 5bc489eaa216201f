// Shared memory between processes, as a Communicator sets it up over Gloo.

#include <gloo/rendezvous/file_store.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <set>
#include <sstream>
#include <thread>

#include "qccl/communicator.hpp"
#include "qccl/gloo.hpp"
#include "support/catch.hpp"
#include "transport/world.hpp"

namespace qccl::test {
namespace {

namespace fs = std::filesystem;

/// Three forked ranks. Each writes what its body returns, or throws, to a file.
class Job {
 public:
  using Body = std::function<std::string(std::unique_ptr<Transport>)>;

  explicit Job(const Body& body) {
    REQUIRE(mkdtemp(directory_.data()) != nullptr);
    for (int rank = 0; rank < world_size; ++rank) {
      const pid_t process = fork();
      REQUIRE(process >= 0);
      if (process == 0) play(rank, body);
      processes_.push_back(process);
    }
  }

  ~Job() {
    for (const pid_t process : processes_) {
      if (process != 0 && kill(process, SIGKILL) == 0) waitpid(process, nullptr, 0);
    }
    fs::remove_all(directory_);
  }

  /// Waits for the rank to end.
  std::string result(int rank) {
    int status = 0;
    waitpid(std::exchange(processes_[rank], 0), &status, 0);
    if (WIFSIGNALED(status)) return "signal " + std::to_string(WTERMSIG(status));
    std::string line;
    std::getline(std::ifstream(path(rank)), line);
    return line;
  }

 private:
  std::string path(int rank) const { return directory_ + "/result" + std::to_string(rank); }

  [[noreturn]] void play(int rank, const Body& body) const {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    unsetenv("QCCL_SHM");
    alarm(60);
    std::string result;
    try {
      const auto store = std::make_shared<gloo::rendezvous::FileStore>(directory_);
      result = body(gloo_transport(store, rank, world_size));
    } catch (const std::exception& error) {
      result = error.what();
    }
    std::ofstream(path(rank)) << result;
    _exit(0);
  }

  std::string directory_ = fs::temp_directory_path() / "qccl-shm-XXXXXX";
  std::vector<pid_t> processes_;
};

/// The segments that this process has mapped. They have no name, so cannot outlast their users.
int segments() {
  std::ifstream maps("/proc/self/maps");
  std::set<std::string> inodes;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:qccl (deleted)") == line.npos) continue;
    std::istringstream fields(line);
    std::string field;
    for (int column = 0; column < 5; ++column) fields >> field;
    inodes.insert(field);
  }
  return static_cast<int>(inodes.size());
}

auto descriptors() { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); }

bool sums_right(Communicator& comm) {
  std::vector<float> data(300'000);
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = float(i % 1000 + comm.rank());
  comm.all_reduce(std::span(data));
  for (std::size_t i = 0; i < data.size(); ++i) {
    if (data[i] != float(i % 1000 * 3 + 3)) return false;
  }
  return true;
}

/// How many segments a communicator maps, provided that it works.
std::string try_out(std::unique_ptr<Transport> transport, const Config& config = {}) {
  Communicator comm(std::move(transport), config);
  return sums_right(comm) ? std::to_string(segments()) : "a wrong sum";
}

void check_all(const Job::Body& body, const std::string& expected) {
  Job job(body);
  for (int rank = 0; rank < world_size; ++rank) {
    CHECK_THAT(job.result(rank), ContainsSubstring(expected));
  }
}

TEST_CASE("a host's ranks share memory by default, and keep nothing of it afterwards") {
  check_all(
      [](auto transport) {
        const auto before = descriptors();
        const std::string during = try_out(std::move(transport));
        return during + " then " + std::to_string(descriptors() < before ? segments() : -1);
      },
      "3 then 0");
}

TEST_CASE("a rank maps only the segments of its own host") {
  Job job([](auto transport) {
    const Config config{.host = transport->rank() == 1 ? "a" : "b"};
    return try_out(std::move(transport), config);
  });
  for (int rank = 0; rank < world_size; ++rank) CHECK(job.result(rank) == (rank == 1 ? "1" : "2"));
}

TEST_CASE("shared memory leaves a limited address space to the application") {
  check_all(
      [](auto transport) -> std::string {
        constexpr std::size_t gibibyte = std::size_t{1} << 30;
        std::size_t pages = 0;
        std::ifstream("/proc/self/statm") >> pages;
        const rlimit limit{pages * getpagesize() + 14 * gibibyte, RLIM_INFINITY};
        if (setrlimit(RLIMIT_AS, &limit) != 0) return "setrlimit failed";
        Communicator comm(std::move(transport));
        if (!sums_right(comm)) return "a wrong sum";
        const void* rest =
            mmap(nullptr, 13 * gibibyte, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        return std::to_string(segments()) + (rest != MAP_FAILED ? " and room" : " and no room");
      },
      "3 and room");
}

TEST_CASE("if one rank will not or cannot share memory, all do without") {
  const std::string cause = GENERATE("config", "variable", "file size");
  const int odd = GENERATE(0, 2);
  Job job([&](auto transport) {
    const bool me = transport->rank() == odd;
    const rlimit small{1 << 20, 1 << 20};
    if (me && cause == "variable") setenv("QCCL_SHM", "0", 1);
    if (me && cause == "file size") setrlimit(RLIMIT_FSIZE, &small);
    return try_out(std::move(transport), {.shared_memory = !me || cause != "config"});
  });
  for (int rank = 0; rank < world_size; ++rank) CHECK(job.result(rank) == "0");
}

TEST_CASE("ranks in different network namespaces do without, or say why they cannot") {
  const bool insists = GENERATE(false, true);
  Job job([&](auto transport) -> std::string {
    // Connections that exist stay in the old namespace.
    if (transport->rank() == 1 && unshare(CLONE_NEWNET) != 0) return "not permitted";
    return try_out(insists ? shm_transport(std::move(transport)) : std::move(transport));
  });
  const std::string isolated = job.result(1);
  if (isolated == "not permitted") {
    WARN("skipped: making a network namespace needs CAP_SYS_ADMIN");
    return;
  }
  CHECK(isolated == (insists ? "connect: rank 1 cannot share memory: connecting to rank 0: "
                               "Connection refused"
                             : "0"));
  for (const int rank : {0, 2}) CHECK(job.result(rank) == isolated);
}

TEST_CASE("a setting that is neither on nor off is refused on all ranks") {
  check_all(
      [](auto transport) {
        if (transport->rank() == 1) setenv("QCCL_SHM", "maybe", 1);
        return try_out(std::move(transport));
      },
      "QCCL_SHM is 'maybe'");
}

TEST_CASE("a killed rank fails the others, though its child lives on") {
  const auto delay = GENERATE(0ms, 3ms, 20ms);
  int gate[2];  // The child ends when this pipe does.
  REQUIRE(pipe(gate) == 0);
  Job job([&](auto transport) -> std::string {
    close(gate[1]);
    Communicator comm(std::move(transport));
    std::jthread killer;
    if (comm.rank() == 2) {
      if (char byte = 0; fork() == 0) _exit(static_cast<int>(read(gate[0], &byte, 1)));
      killer = std::jthread([delay] {
        std::this_thread::sleep_for(delay);
        kill(getpid(), SIGKILL);
      });
    }
    while (sums_right(comm)) {
    }
    return "a wrong sum";
  });
  CHECK(job.result(2) == "signal 9");
  const auto death = Clock::now();
  for (const int rank : {0, 1})
    CHECK_THAT(job.result(rank), Catch::Matchers::Matches(".*rank 2 (has )?died.*"));
  CHECK(Clock::now() - death < 2s);
  for (const int end : gate) close(end);
}

TEST_CASE("a rank that dies fails those that wait for someone else, and one that leaves does not") {
  const bool dies = GENERATE(false, true);
  Job job([&](auto transport) -> std::string {
    Communicator comm(std::move(transport));
    comm.barrier();
    std::vector<float> data(3);
    if (comm.rank() == 2 && dies) kill(getpid(), SIGKILL);
    if (comm.rank() == 0) comm.recv(std::span(data), 1);
    if (comm.rank() == 1) {
      std::this_thread::sleep_for(dies ? 20s : 600ms);
      comm.send(std::span(data), 0);
    }
    return "done";
  });
  CHECK_THAT(job.result(0), ContainsSubstring(dies ? "rank 2 died" : "done"));
}

TEST_CASE("a forked child that destroys its copy of a transport harms no one") {
  auto transport = shm_transport(std::move(local_transports(1)[0]));
  auto staging = transport->allocate(1);
  *staging = std::byte{7};
  const pid_t child = fork();
  if (child == 0) {
    const int inherited = segments();
    staging.reset();
    transport->abort();
    transport.reset();
    _exit(inherited);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK((*staging == std::byte{7}));
}

}  // namespace
}  // namespace qccl::test
