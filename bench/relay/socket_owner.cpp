#include "socket_owner.hpp"

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace qccl::relay {
namespace {

namespace fs = std::filesystem;

// What a descriptor of that socket links to in /proc.
std::string socket_name(std::uint16_t port, std::uint16_t peer_port) {
  for (const char* const path : {"/proc/self/net/tcp", "/proc/self/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      unsigned local = 0;
      unsigned remote = 0;
      unsigned long inode = 0;
      std::sscanf(line.c_str(), "%*d: %*[^:]:%x %*[^:]:%x %*s %*s %*s %*s %*s %*s %lu", &local,
                  &remote, &inode);
      if (inode != 0 && local == port && (remote == peer_port || remote == 0)) {
        return "socket:[" + std::to_string(inode) + "]";
      }
    }
  }
  return "none";
}

}  // namespace

// Processes and descriptors come and go meanwhile, so errors only end a search.
int socket_owner(std::uint16_t port, std::uint16_t peer_port) {
  const fs::path socket = socket_name(port, peer_port);
  const fs::path our_network = fs::read_symlink("/proc/self/ns/net");
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
    const fs::path& process = entry.path();
    const int id = std::atoi(process.filename().c_str());
    if (id == 0 || fs::read_symlink(process / "ns/net", gone) != our_network) continue;
    for (fs::directory_iterator file(process / "fd", gone), end; file != end;
         file.increment(gone)) {
      if (fs::read_symlink(*file, gone) == socket) return id;
    }
  }
  return 0;
}

}  // namespace qccl::relay
