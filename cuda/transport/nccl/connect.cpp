// The two ways to make the NCCL transport's communicators.

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "cuda/transport/nccl/transport.hpp"
#include "cuda/transport/nccl/wires.hpp"
#include "qccl/nccl.hpp"
#include "support/poll.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

using AllGather = std::function<void(std::span<const std::byte> mine, std::span<std::byte> all)>;

/// Makes the transport on the current GPU, among ranks that can already reach each other.
std::unique_ptr<Transport> meet(int rank, int size, const NcclConfig& config,
                                const AllGather& all_gather) {
  // A rank that cannot start says so, or its peers would wait for it inside NCCL.
  struct Greeting {
    NcclIds ids;
    NcclConfig config;
    std::array<char, 256> problem;
  };
  Greeting mine{.config = config};
  int device = 0;
  try {
    device = current_device();
    for (ncclUniqueId& id : std::span(mine.ids).first(ids_used(config))) {
      if (rank == 0) check_nccl(ncclGetUniqueId(&id), "opening its rendezvous");
    }
  } catch (const std::exception& error) {
    std::string_view(error.what()).copy(mine.problem.data(), mine.problem.size() - 1);
  }
  std::vector<Greeting> all(static_cast<std::size_t>(size));
  all_gather(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(all)));
  for (int peer = 0; peer < size; ++peer) {
    const char* problem = all[peer].problem.data();
    if (*problem != '\0') reject("nccl_transport: on rank ", peer, ", ", problem);
    if (all[peer].config.sends != all[0].config.sends) {
      reject("nccl_transport: ranks 0 and ", peer, " disagree on NcclConfig::sends");
    }
  }
  return make_nccl_transport(device, rank, size, all[0].ids, config);
}

/// Waits until the application's communicator, which may be non-blocking, is idle and `also()`.
void await(ncclComm_t comm, const std::function<bool()>& also) {
  const bool done = poll_until(Clock::now() + Config().timeout, [&] {
    const ncclResult_t state = state_of(comm);
    check_nccl(state, "meeting on the application's communicator");
    return state == ncclSuccess && also();
  });
  if (!done) throw TimeoutError("nccl_transport: timed out waiting for a peer");
}

void all_gather_on(ncclComm_t comm, std::span<const std::byte> mine, std::span<std::byte> all) {
  struct Room {
    std::shared_ptr<std::byte> memory;
    OwnedStream stream = make_stream();
    OwnedEvent end = make_event();
  };
  // After an error it stays: the kernel is not ours to abort, and freeing would wait for it.
  auto* const room = new Room{allocate_pinned(all.size() + mine.size())};
  std::byte* const gathered = room->memory.get();
  std::byte* const own = gathered + all.size();
  std::ranges::copy(mine, own);
  check_nccl(ncclAllGather(own, gathered, mine.size(), ncclUint8, comm, room->stream.get()),
             "meeting on the application's communicator");
  await(comm, [] { return true; });
  record(room->end.get(), room->stream.get());
  await(comm, [&] { return has_happened(room->end.get()); });
  std::copy_n(gathered, all.size(), all.data());
  delete room;
}

}  // namespace
}  // namespace qccl::detail

// Not ncclCommSplit: if `comm` was made with splitShare, whatever is split from it shares its abort
// and its order of kernels, and no setting of the child's prevents that.
std::unique_ptr<qccl::Transport> qccl::nccl_transport(ncclComm_t comm, const NcclConfig& config) {
  using namespace detail;
  if (comm == nullptr) reject("nccl_transport: the communicator is null");
  await(comm, [] { return true; });
  int device = 0, rank = 0, size = 0;
  check_nccl(ncclCommCuDevice(comm, &device), "examining the communicator");
  check_nccl(ncclCommUserRank(comm, &rank), "examining the communicator");
  check_nccl(ncclCommCount(comm, &size), "examining the communicator");
  const DeviceScope scope(device);
  return meet(rank, size, config, [comm](auto mine, auto all) { all_gather_on(comm, mine, all); });
}

std::unique_ptr<qccl::Transport> qccl::nccl_transport(Communicator& host,
                                                      const NcclConfig& config) {
  return detail::meet(host.rank(), host.size(), config,
                      [&](auto mine, auto all) { host.all_gather(mine, all); });
}
