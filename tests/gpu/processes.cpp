// The parent relays each exchange over a socket pair a rank.

#include "processes.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <system_error>

#include "bench/common/rank_processes.hpp"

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
  std::vector<int> ours;
  std::vector<int> theirs;
  for (int rank = 0; rank < ranks; ++rank) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) {
      throw std::system_error(errno, std::generic_category(), "socketpair");
    }
    ours.push_back(ends[0]);
    theirs.push_back(ends[1]);
  }
  common::RankProcesses children(ranks, [&](int rank) -> int {
    // A socket shows that its owner has gone only if nobody else holds it.
    std::ranges::for_each(ours, close);
    for (const int other : theirs) {
      if (other != theirs[rank]) close(other);
    }
    be_rank({.rank = rank, .size = ranks}, theirs[rank], rank_main);
  });
  std::ranges::for_each(theirs, close);
  relay(ours);
  std::ranges::for_each(ours, close);
  return children.wait(common::RankProcesses::Others::finish);
}

}  // namespace qccl::conformance
