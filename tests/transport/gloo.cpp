#include "qccl/gloo.hpp"

#include <gloo/allgather.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/rendezvous/hash_store.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <set>
#include <thread>

#include "support/catch.hpp"
#include "support/session.hpp"
#include "transport/world.hpp"

namespace qccl::test {
namespace {

using gloo::rendezvous::FileStore;
using gloo::rendezvous::HashStore;

/// The results of `work(rank)`, run on a thread for each rank.
template <class Work>
auto on_ranks(int size, Work work) {
  using Result = decltype(work(0));
  std::vector<std::future<Result>> threads;
  for (int rank = 0; rank < size; ++rank) {
    threads.push_back(std::async(std::launch::async, work, rank));
  }
  std::vector<Result> results;
  for (auto& thread : threads) results.push_back(thread.get());
  return results;
}

/// A two-rank world whose rank 1 is another process, which exchanges messages until it is killed.
class Victim {
 public:
  static constexpr std::size_t message_bytes = 16 << 20;

  Victim() {
    REQUIRE(mkdtemp(directory_.data()) != nullptr);
    std::string program = std::filesystem::read_symlink("/proc/self/exe");
    std::string role = "victim";
    char* const arguments[] = {program.data(), role.data(), directory_.data(), nullptr};
    REQUIRE(posix_spawn(&process_, program.c_str(), nullptr, nullptr, arguments, environ) == 0);
  }

  ~Victim() {
    signal(SIGKILL);
    waitpid(process_, nullptr, 0);
    std::filesystem::remove_all(directory_);
  }

  static std::unique_ptr<Transport> join(const std::string& directory, int rank) {
    return gloo_transport(std::make_shared<FileStore>(directory), rank, 2, {.timeout = 20s});
  }

  /// Returns only if the peer falls silent.
  static void exchange(Transport& transport, bool sends, Bytes& bytes) {
    const int peer = 1 - transport.rank();
    while ((sends ? send : receive)(transport, peer, bytes, transport.rank() == int{sends})
               ->wait(patiently())) {
    }
  }

  const std::string& directory() const { return directory_; }
  void signal(int number) const { kill(process_, number); }

  void stop() const {
    signal(SIGSTOP);
    waitpid(process_, nullptr, WUNTRACED);
  }

 private:
  std::string directory_ = std::filesystem::temp_directory_path() / "qccl-gloo-XXXXXX";
  pid_t process_ = 0;
};

TEST_CASE("a peer that is killed in the middle of a message fails the wait") {
  const bool sends = GENERATE(false, true);
  const auto delay = GENERATE(1ms, 8ms, 30ms);
  const Victim victim;
  const auto transport = Victim::join(victim.directory(), 0);
  Bytes bytes(Victim::message_bytes);
  const std::jthread killer([&] {
    std::this_thread::sleep_for(delay);
    victim.signal(SIGKILL);
  });
  CHECK_THROWS_WITH(Victim::exchange(*transport, sends, bytes), ContainsSubstring("rank 1"));
}

/// This process's connected TCP sockets.
std::set<int> connections() {
  std::set<int> sockets;
  for (int fd = 0; fd < 1024; ++fd) {
    sockaddr peer{};
    socklen_t size = sizeof peer;
    if (getpeername(fd, &peer, &size) == 0 && peer.sa_family == AF_INET) sockets.insert(fd);
  }
  return sockets;
}

// A peer's death raises the signal only if a write wins a race with Gloo's noticing. A socket that
// is shut for writing, to a peer that cannot react, raises it every time.
TEST_CASE("a broken pipe raises no SIGPIPE, in the caller's thread or in Gloo's") {
  const std::set<int> inherited = connections();
  const Victim victim;
  const auto transport = Victim::join(victim.directory(), 0);
  victim.stop();
  int broken = 0;
  for (const int socket : connections()) {
    if (!inherited.contains(socket) && shutdown(socket, SHUT_WR) == 0) ++broken;
  }
  REQUIRE(broken == 1);

  // Gloo leaves a failed write for its thread to try again.
  Bytes bytes(8);
  const auto flight = send(*transport, 1, bytes, 2);
  CHECK_FALSE(flight->wait(within(50ms)));

  struct sigaction action{};
  sigaction(SIGPIPE, nullptr, &action);
  CHECK((action.sa_handler == SIG_DFL));
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  CHECK(sigismember(&mask, SIGPIPE) == 0);
}

TEST_CASE("two transports and Gloo's own collectives share a context") {
  const auto store = std::make_shared<HashStore>();
  const auto right = on_ranks(2, [&](int rank) {
    const auto context = gloo_context(store, rank, 2);
    const auto gathers = [&] {
      std::vector<int> ranks{rank * 7, rank * 7};
      gloo::AllgatherOptions options(context);
      options.setOutput(ranks.data(), ranks.size());
      gloo::allgather(options);
      return ranks == std::vector{0, 7};
    };
    bool ok = true;
    {
      const std::unique_ptr<Transport> transports[] = {gloo_transport(context),
                                                       gloo_transport(context)};
      Bytes sent[] = {pattern(8, 1), pattern(8, 2)};
      const auto first = send(*transports[0], 1 - rank, sent[0]);
      const auto second = send(*transports[1], 1 - rank, sent[1]);
      ok &= gathers();
      for (const int i : {1, 0}) {
        Bytes received(8);
        ok &= receive(*transports[i], 1 - rank, received)->wait(patiently()) && received == sent[i];
      }
      ok &= first->wait(patiently()) && second->wait(patiently());
    }
    return ok && gathers();
  });
  CHECK(right == std::vector{true, true});
}

TEST_CASE("a transport can be destroyed after another has closed their context") {
  const auto store = std::make_shared<HashStore>();
  const auto contexts = on_ranks(2, [&](int rank) { return gloo_context(store, rank, 2); });
  const auto aborted = gloo_transport(contexts[0]), peer = gloo_transport(contexts[1]);
  auto other = gloo_transport(contexts[0]);
  aborted->abort();
  other.reset();
  Bytes message(8);
  CHECK_THROWS_AS(receive(*peer, 0, message)->wait(patiently()), TransportError);
}

TEST_CASE("an abort fails the waits of the context's other transports") {
  const auto store = std::make_shared<HashStore>();
  const auto contexts = on_ranks(2, [&](int rank) { return gloo_context(store, rank, 2); });
  const auto aborted = gloo_transport(contexts[0]), other = gloo_transport(contexts[0]);
  Bytes message(8);
  const auto flight = receive(*other, 1, message);
  const std::jthread later([&] {
    std::this_thread::sleep_for(20ms);
    aborted->abort();
  });
  CHECK_THROWS_WITH(flight->wait(patiently()), ContainsSubstring("aborted"));
}

TEST_CASE("a context listens on loopback") {
  const GlooOptions options{.interface = GENERATE("", "lo")};
  const auto context = gloo_context(std::make_shared<HashStore>(), 0, 1, options);
  const std::string device = context->getDevice()->str();
  CHECK_THAT(device, ContainsSubstring("127.0.0.1") || ContainsSubstring("::1"));
  CHECK(gloo_transport(context)->size() == 1);
}

TEST_CASE("a set-up that cannot work says why") {
  const auto store = std::make_shared<HashStore>();
  CHECK_THROWS_WITH(gloo_transport(nullptr), ContainsSubstring("context is null"));
  CHECK_THROWS_WITH(gloo_transport(std::make_shared<gloo::rendezvous::Context>(0, 2)),
                    ContainsSubstring("not connected"));
  CHECK_THROWS_WITH(gloo_transport(nullptr, 0, 1), ContainsSubstring("store is null"));
  CHECK_THROWS_WITH(gloo_transport(store, 2, 2), ContainsSubstring("rank is 2"));
  CHECK_THROWS_WITH(gloo_transport(store, 0, 0), ContainsSubstring("size is 0"));
  CHECK_THROWS_WITH(gloo_transport(store, 0, 1, {.timeout = 0s}), ContainsSubstring("timeout"));
  CHECK_THROWS_WITH(gloo_transport(store, 0, 1, {.interface = "absent0"}),
                    ContainsSubstring("'absent0'"));

  const auto too_late = patiently().deadline;  // Gloo's own limit is 30 s.
  CHECK_THROWS_AS(gloo_transport(store, 1, 2, {.timeout = 50ms}), TransportError);
  CHECK(Clock::now() < too_late);
  CHECK_THROWS_WITH(gloo_transport(store, 1, 2), ContainsSubstring("unused store"));
}

}  // namespace

World make_world() {
  const auto store = std::make_shared<HashStore>();
  return on_ranks(world_size, [&](int rank) { return gloo_transport(store, rank, world_size); });
}

void synchronize() {}

}  // namespace qccl::test

int main(int argc, char** argv) {
  using namespace qccl::test;
  std::signal(SIGPIPE, SIG_DFL);  // Whatever started the test may have ignored it.
  if (argc != 3 || argv[1] != std::string("victim")) return run_tests(argc, argv);
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // Not even a test that crashes leaves it behind.
  Bytes out(Victim::message_bytes);
  Bytes in(Victim::message_bytes);
  const auto transport = Victim::join(argv[2], 1);
  const std::jthread sender([&] { Victim::exchange(*transport, true, out); });
  Victim::exchange(*transport, false, in);
}
