// The parent relays each exchange over a socket pair a rank.

#include "processes.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <system_error>

namespace qccl::conformance {
namespace {

void put(int socket, const std::string& text) {
  const std::size_t length = text.size();
  const std::string framed =
      std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
  for (std::size_t done = 0; done < framed.size();) {
    const ssize_t sent = send(socket, &framed[done], framed.size() - done, MSG_NOSIGNAL);
    if (sent < 0) return;  // The next read finds the other end gone.
    done += static_cast<std::size_t>(sent);
  }
}

std::optional<std::string> get(int socket) {
  const auto fill = [&](void* to, std::size_t bytes) {
    return bytes == 0 || recv(socket, to, bytes, MSG_WAITALL) == static_cast<ssize_t>(bytes);
  };
  std::size_t length = 0;
  if (!fill(&length, sizeof length)) return std::nullopt;
  std::string text(length, '\0');
  return fill(text.data(), length) ? std::optional(text) : std::nullopt;
}

[[noreturn]] void be_rank(World world, int socket, const std::function<int(World&)>& rank_main) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  world.exchange = [&](const std::string& mine) {
    put(socket, mine);
    std::vector<std::string> texts;
    while (std::ssize(texts) < world.size) {
      const std::optional<std::string> text = get(socket);
      if (!text) _exit(EXIT_FAILURE);
      texts.push_back(*text);
    }
    return texts;
  };
  const int status = rank_main(world);
  std::fflush(nullptr);
  _exit(status);
}

/// Returns when a rank has gone.
void relay(const std::vector<int>& sockets) {
  for (;;) {
    std::vector<std::string> texts;
    for (const int socket : sockets) {
      const std::optional<std::string> text = get(socket);
      if (!text) return;
      texts.push_back(*text);
    }
    for (const int socket : sockets) {
      for (const std::string& text : texts) put(socket, text);
    }
  }
}

}  // namespace

int run_processes(int ranks, const std::function<int(World&)>& rank_main) {
  std::vector<int> sockets;
  for (int rank = 0; rank < ranks; ++rank) {
    std::array<int, 2> ends{};
    const pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0 ? fork() : -1;
    if (child < 0) throw std::system_error(errno, std::generic_category(), "starting a rank");
    sockets.push_back(ends[0]);
    if (child == 0) {
      std::ranges::for_each(sockets, close);
      be_rank({.rank = rank, .size = ranks}, ends[1], rank_main);
    }
    close(ends[1]);
  }
  relay(sockets);
  std::ranges::for_each(sockets, close);

  int worst = EXIT_SUCCESS;
  for (int status = 0; wait(&status) > 0;) {
    if (WIFSIGNALED(status))
      std::fprintf(stderr, "A rank was ended by signal %d.\n", WTERMSIG(status));
    worst = std::max(worst, WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
  }
  return worst;
}

}  // namespace qccl::conformance
