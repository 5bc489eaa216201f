#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "transport/shm/host.hpp"

namespace qccl::detail::shm {

/// How to reach a rank from its own host. It travels over another transport.
struct Invitation {
  /// Of an abstract socket, which every user of the host can see.
  std::array<std::uint64_t, 2> name{};
  /// Proves that a caller is a rank of this job.
  std::array<std::uint64_t, 2> token{};

  explicit operator bool() const { return name != decltype(name){}; }
};

struct Neighbor {
  int rank;
  Invitation invitation;
};

/// Hands the ranks of a host each other's memory, over Unix sockets that last only so long. All
/// ranks finish each step before any takes the next, and each throws TransportError.
class Rendezvous {
 public:
  /// Starts to listen.
  Rendezvous();

  const Invitation& invitation() const { return invitation_; }

  /// Calls the lower ranks of `neighbors`, which are in order and include `rank`. Never waits.
  void call(int rank, std::vector<Neighbor> neighbors);

  /// Answers the higher ranks, and trades memory with all. `timeout` is for each.
  std::unique_ptr<Host> trade(std::size_t staging_bytes, std::chrono::milliseconds timeout);

 private:
  void answer();

  Invitation invitation_;
  File listener_;
  std::vector<Neighbor> neighbors_;
  /// This rank's place among them.
  std::size_t index_ = 0;
  std::vector<File> sockets_;
};

}  // namespace qccl::detail::shm
