// The two ways to make the NCCL transport's communicators.

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "cuda/transport/nccl/transport.hpp"
#include "qccl/nccl.hpp"
#include "support/text.hpp"

namespace qccl {

using detail::check_nccl;

std::unique_ptr<Transport> nccl_transport(ncclComm_t comm) {
  if (comm == nullptr) detail::reject("nccl_transport: the communicator is null");
  const auto await_parent = [comm](auto&& also) {
    const bool done = detail::poll_until(Clock::now() + Config().timeout, [&] {
      const ncclResult_t state = detail::state_of(comm);
      check_nccl(state, "splitting the communicator");
      return state == ncclSuccess && also();
    });
    if (!done) throw TimeoutError("nccl_transport: timed out waiting for a peer");
  };
  await_parent([] { return true; });
  int device = 0, rank = 0, size = 0;
  check_nccl(ncclCommCuDevice(comm, &device), "examining the communicator");
  check_nccl(ncclCommUserRank(comm, &rank), "examining the communicator");
  check_nccl(ncclCommCount(comm, &size), "examining the communicator");

  const auto split = [&](int /*wire*/, ncclComm_t* made, ncclConfig_t* config) {
    config->splitShare = 0;  // Sharing resources would share an abort.
    // If `comm` is non-blocking, a thread of NCCL's writes this: perhaps after we have given up.
    auto* const child = new ncclComm_t();
    check_nccl(ncclCommSplit(comm, 0, rank, child, config), "splitting the communicator");
    await_parent([&] { return std::atomic_ref(*child).load() != nullptr; });
    *made = *child;
    delete child;
  };
  return detail::make_nccl_transport(device, rank, size, split);
}

std::unique_ptr<Transport> nccl_transport(Communicator& host) {
  // A rank that cannot start says so, or its peers would wait for it inside NCCL.
  struct Greeting {
    std::array<ncclUniqueId, detail::channels_per_communicator> ids;
    std::array<char, 256> problem;
  };
  Greeting mine{};
  int device = 0;
  try {
    device = detail::current_device();
    for (ncclUniqueId& id : mine.ids) {
      if (host.rank() == 0) check_nccl(ncclGetUniqueId(&id), "opening its rendezvous");
    }
  } catch (const std::exception& error) {
    std::string_view(error.what()).copy(mine.problem.data(), mine.problem.size() - 1);
  }
  std::vector<Greeting> all(static_cast<std::size_t>(host.size()));
  host.all_gather(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(all)));
  for (int rank = 0; rank < host.size(); ++rank) {
    const char* problem = all[rank].problem.data();
    if (*problem != '\0') detail::reject("nccl_transport: on rank ", rank, ", ", problem);
  }

  const auto join = [&](int wire, ncclComm_t* made, ncclConfig_t* config) {
    check_nccl(ncclCommInitRankConfig(made, host.size(), all[0].ids[wire], host.rank(), config),
               "making a communicator");
  };
  return detail::make_nccl_transport(device, host.rank(), host.size(), join);
}

}  // namespace qccl
