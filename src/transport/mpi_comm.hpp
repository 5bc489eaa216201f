#pragma once

#include <mpi.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "qccl/transport.hpp"
#include "transport/common.hpp"

namespace qccl::detail {

/// MPI promises tags only up to 32,767, so notices take the lowest and channels count up from it.
inline constexpr int notice_tag = 0;
constexpr int tag_of(int channel) { return notice_tag + 1 + channel; }

bool mpi_initialized();
bool mpi_finalized();

template <class... Parts>
[[noreturn]] void fail_mpi(int code, const Parts&... what) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail_transport(what..., " failed: ", text.data());
}

/// A duplicate of an MPI communicator, and what its ranks know of each other's end.
///
/// MPI does not say when a peer has freed its communicator. So each rank's last message to every
/// other is a notice, and a communicator is freed only when it has had them all: an unmatched
/// message could reach the next communicator with the same identifier.
class MpiComm {
 public:
  explicit MpiComm(MPI_Comm parent);
  MpiComm(const MpiComm&) = delete;

  /// A communicator that MPI_Finalize closes, if nothing else has.
  static std::shared_ptr<MpiComm> open(MPI_Comm parent);
  /// Takes leave of the peers, and keeps the communicator until they have done the same. Without
  /// MPI_Init it waits for them, since nothing tells when the session of its communicator ends.
  static void close(const std::shared_ptr<MpiComm>& mpi);

  /// Throws TransportError if nothing more can be posted or waited for.
  void check() const;
  /// Returns the message's number among those to, or from, its peer.
  std::uint64_t count(int peer, bool sends) {
    return peers_[peer].posted[sends ? 1 : 0].fetch_add(1, std::memory_order_relaxed);
  }

  /// Sends the notices, once. They say that this rank has aborted if it has `failed`.
  void announce();
  /// Takes in the peers' notices, and returns whether there has been any.
  bool listen();
  /// Why a message will never be matched, or null.
  const char* obstacle(int peer, bool sends, std::uint64_t number);
  std::vector<int> aborted();

  /// Holds staging memory that an abandoned request may still use.
  void keep(std::shared_ptr<std::byte> memory);

  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0, size = 0;
  std::atomic<bool> failed = false;
  /// A request was abandoned while MPI might still use its memory.
  std::atomic<bool> stranded = false;

 private:
  struct Registry;

  struct Notice {
    std::uint64_t aborted = 0;
    /// The receives and the sends that its author posted for its reader.
    std::array<std::uint64_t, 2> posted{};
  };

  struct Peer {
    std::array<std::atomic<std::uint64_t>, 2> posted{};
    Notice mine, theirs;
    bool heard = false;
  };

  /// Frees the communicator if every notice has been sent and received, and says whether it did.
  bool try_free();

  std::mutex mutex_;
  std::vector<Peer> peers_;
  int heard_ = 0;
  bool announced_ = false;
  std::vector<MPI_Request> notices_;
  std::vector<std::shared_ptr<std::byte>> kept_;
};

}  // namespace qccl::detail
